import json

import pytest
from typer.testing import CliRunner

from convserve.cli import app
from convserve.engine.check import selftest
from convserve.engine.opencl.edge.direct import Pointwise
from convserve.errors import DeviceFault, InvalidArgument


def run(report, *arguments):
    result = CliRunner().invoke(app, ["selftest", "--report", str(report), *arguments])
    return result, json.loads(report.read_text()) if report.exists() else None


def test_the_cases_reach_every_algorithm(device):
    cases = selftest.cases().values()
    unreached = [
        algorithm.name
        for algorithm in device.algorithms
        if not any(selftest.in_best_forms(device, algorithm, it) for it in cases)
    ]
    assert unreached == []


def test_the_cpu_passes_and_the_report_has_errors_and_speeds(tmp_path):
    result, report = run(tmp_path / "report.json", "--device", "cpu")
    (section,) = report["devices"]
    results = section["results"]
    assert (result.exit_code, report["passed"], section["name"]) == (0, True, "cpu")
    assert f"{len(results)} of {len(results)} passed" in result.stdout
    assert {it["case"] for it in results} == set(selftest.cases())
    assert all(it["error"] <= it["tolerance"] and it["seconds"] > 0 for it in results)


def test_a_wrong_kernel_fails_it(opencl, tmp_path, monkeypatch):
    pack = Pointwise.pack_filters
    monkeypatch.setattr(Pointwise, "pack_filters", lambda *arguments: -pack(*arguments))
    result, report = run(tmp_path / "report.json", "--device", opencl, "--algorithm", "pointwise")
    assert (result.exit_code, report["passed"]) == (1, False)
    assert "WRONG" in result.stdout


def test_a_fault_is_reported_with_its_message(opencl, tmp_path, monkeypatch):
    def fail(*arguments):
        raise DeviceFault("the driver fell over")

    monkeypatch.setattr(Pointwise, "plan", fail)
    arguments = "--device", opencl, "--algorithm", "pointwise", "--json"
    result, report = run(tmp_path / "report.json", *arguments)
    assert (result.exit_code, json.loads(result.stdout)) == (1, report)
    assert report["devices"][0]["results"][0]["fault"] == "the driver fell over"


@pytest.mark.parametrize(
    ("file", "arguments", "message"),
    [("absent/report.json", (), "--report"), ("report.json", ("--algorithm", "magic"), "one of ")],
)
def test_bad_arguments_are_refused_before_anything_runs(tmp_path, file, arguments, message):
    result, report = run(tmp_path / file, "--device", "cpu", *arguments)
    assert isinstance(result.exception, InvalidArgument)
    assert message in result.exception.message
    assert report is None
