"""Which devices are found, and what is said when there is no GPU."""

import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pyopencl as cl
import pytest

from convserve.engine.opencl.diagnosis import explain_broken_drivers, explain_missing_gpu
from convserve.engine.opencl.traits import Target, read_traits
from tests.support.tools import missing

LIST = """
import json
from convserve.engine.opencl.discovery import discover
found = discover()
print(json.dumps([[(it.info.name, it.info.is_gpu) for it in found.devices], found.notes]))
"""


def discovered(folder):
    """In a process of its own, since the loader reads its folder once."""
    environment = {**os.environ, "OCL_ICD_VENDORS": str(folder)}
    environment.pop("OCL_ICD_FILENAMES", None)  # more drivers, as NVIDIA's containers name theirs
    devices, notes = json.loads(
        subprocess.check_output([sys.executable, "-c", LIST], env=environment)
    )
    return devices, " ".join(notes)


def test_no_driver(tmp_path):
    devices, notes = discovered(tmp_path)
    assert not devices
    assert f"{tmp_path} has no .icd file" in notes


def test_the_linker_names_what_a_driver_lacks(tmp_path):
    driver, needed = tmp_path / "libdriver.so", tmp_path / "libxcb-absent.so"
    compiler = [os.environ.get("CXX", "c++"), "-shared", "-Wl,--no-as-needed", f"-L{tmp_path}"]
    subprocess.run([*compiler, "-xc++", os.devnull, "-o", needed], check=True)
    subprocess.run([*compiler, "-lxcb-absent", "-xc++", os.devnull, "-o", driver], check=True)
    (tmp_path / "a.icd").write_text(f"{driver}\n")
    (tmp_path / "b.icd").write_text(f"{needed}\n")
    devices, notes = discovered(tmp_path)
    assert not devices
    assert "a.icd does not load: libxcb-absent.so: cannot open shared object file" in notes
    assert "b.icd was built without ICD support" in notes


def test_the_images_icd_files_are_blamed_only_where_their_gpu_is(tmp_path, monkeypatch):
    monkeypatch.setenv("OCL_ICD_VENDORS", str(tmp_path))
    for name in "mali", "nvidia":
        (tmp_path / f"{name}.icd").write_text(f"lib{name}-absent.so\n")
    notes = " ".join(explain_broken_drivers(tmp_path) + explain_missing_gpu([], tmp_path))
    assert "mali.icd" not in notes and "nvidia.icd" not in notes
    (tmp_path / "mali0").touch()
    (note,) = explain_broken_drivers(tmp_path)
    assert "mali.icd does not load: libmali-absent.so" in note


def test_nvidia_needs_its_memory_module(tmp_path, monkeypatch):
    monkeypatch.setenv("OCL_ICD_VENDORS", str(tmp_path))
    (tmp_path / "nvidia0").touch()
    assert "nvidia-modprobe -u" in explain_broken_drivers(tmp_path)[0]
    (tmp_path / "nvidia-uvm").touch()
    assert not explain_broken_drivers(tmp_path)


@pytest.mark.parametrize(("driver", "package"), [("panthor", "mesa-opencl"), ("i915", "intel-")])
def test_the_kernels_driver_says_which_package_is_missing(tmp_path, driver, package):
    for folder in "dri/renderD128", "class/drm/renderD128/device":
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / folder / "driver").symlink_to(f"../drivers/{driver}")
    assert package in explain_missing_gpu([], tmp_path, tmp_path)[-1]


def test_a_cpu_runtime_named_twice_is_one_device_and_no_gpu(tmp_path):
    pocl = Path("/etc/OpenCL/vendors/pocl.icd")
    if not pocl.exists():
        missing("opencl", "PoCL is not installed")
    for name in "a.icd", "b.icd":
        (tmp_path / name).write_text(pocl.read_text())
    devices, notes = discovered(tmp_path)
    assert devices == [["opencl:0", False]]
    assert "offers a GPU" in notes


def test_device_nodes_that_are_absent_closed_or_open(tmp_path, monkeypatch):
    assert "no GPU device node" in explain_missing_gpu(["PoCL"], tmp_path)[-1]
    (tmp_path / "mali0").touch()
    assert "what is missing is an OpenCL driver" in explain_missing_gpu(["PoCL"], tmp_path)[-1]
    monkeypatch.setattr(os, "access", lambda path, mode: False)  # root may open anything
    note = explain_missing_gpu(["PoCL"], tmp_path)[-1]
    assert f"no permission to open {tmp_path}/mali0; add it to group {os.getgid()}" in note


def test_rusticl_needs_enabling(tmp_path, monkeypatch):
    monkeypatch.delenv("RUSTICL_ENABLE", raising=False)
    assert "RUSTICL_ENABLE" in " ".join(explain_missing_gpu(["rusticl"], tmp_path))


@pytest.mark.parametrize(
    ("vendor", "name", "kind", "family"),
    [
        ("ARM", "Mali-G610 r0p0", cl.device_type.GPU, "mali"),
        ("QUALCOMM", "QUALCOMM Adreno(TM)", cl.device_type.GPU, "adreno"),
        ("Intel(R) Corporation", "Intel(R) UHD Graphics", cl.device_type.GPU, "intel"),
        ("Intel(R) Corporation", "Intel(R) N100", cl.device_type.CPU, "cpu"),
        ("Oclgrind", "Oclgrind Simulator", cl.device_type.GPU | cl.device_type.CPU, "cpu"),
        ("Mesa", "V3D 7.1", cl.device_type.GPU, "other"),
    ],
)
def test_families(vendor, name, kind, family):
    device = SimpleNamespace(
        vendor=vendor,
        name=name,
        type=kind,
        extensions="",
        max_compute_units=4,
        max_clock_frequency=0,
        max_work_group_size=256,
        max_work_item_sizes=[256, 256, 64],
        local_mem_size=32768,
        local_mem_type=cl.device_local_mem_type.GLOBAL,
        host_unified_memory=1,
    )
    traits = read_traits(device)
    assert (traits.vendor, traits.large) == (family, False)
    assert Target(traits).flops > 1e9
    assert [traits.fits(it) for it in ((16, 16), (32, 16), (1, 1, 128))] == [True, False, False]
