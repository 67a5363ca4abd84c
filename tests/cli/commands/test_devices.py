"""`convserve devices`."""

import os
import subprocess

from tests.cli.samples import COMMAND


def test_devices_are_the_servers_if_one_is_named(convserve):
    found = convserve.json("devices")
    assert [device["name"] for device in found["devices"]] == ["cpu"]
    assert found["notes"] and found["notes"][0] in convserve("devices")


def test_devices_says_why_there_is_no_gpu(offline, tmp_path):
    env = {**os.environ, "OCL_ICD_VENDORS": str(tmp_path), "OCL_ICD_FILENAMES": ""}
    output = subprocess.run([*COMMAND, "devices"], env=env, capture_output=True, text=True).stdout
    table, notes = output.split("\n\n")
    assert [row.split()[0] for row in table.splitlines()] == ["device", "cpu"]
    assert "no .icd file" in notes
