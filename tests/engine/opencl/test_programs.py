"""Building programs, and the cache of their binaries."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from convserve.engine.backend.disk_cache import DiskCache
from convserve.engine.opencl.discovery import discover
from convserve.engine.opencl.runtime import programs, sources
from convserve.engine.opencl.runtime.cuda_api import CudaApi
from convserve.engine.opencl.runtime.launch import Launch
from convserve.errors import DeviceFault
from tests.support.opencl import open_opencl

SMALL = Launch(
    file="edge/pack_weights", options={"WEIGHT_TYPE": "FLOAT32"}, arguments=(), grid=(1,), stage=""
)


def builds(device):
    device.compile([SMALL])
    program = device.programs.program(SMALL)
    if isinstance(device.api, CudaApi):
        assert "pack_weights" in program
    else:
        kernel = device.api.kernel(program, SMALL, (), device.api.buffer(4))
        assert kernel.handle.function_name == "pack_weights"
    return device.programs.built


@pytest.fixture
def warm(tmp_path):
    assert builds(open_opencl(tmp_path / "cache")) == 1
    return tmp_path / "cache"


def test_a_restart_and_a_twin_box_build_nothing(warm, tmp_path):
    twin = shutil.copytree(warm, tmp_path / "twin")
    assert (builds(open_opencl(warm)), builds(open_opencl(twin))) == (0, 0)
    assert open_opencl(warm).fingerprint == open_opencl(twin).fingerprint


@pytest.mark.parametrize(
    "damage",
    [lambda it: b"", lambda it: it[:-1], lambda it: it[:99] + bytes([it[99] ^ 1]) + it[100:]],
    ids=["empty", "cut short", "flipped bit"],
)
def test_a_damaged_binary_is_built_again_and_replaced(warm, damage):
    (file,) = (warm / "programs").iterdir()
    file.write_bytes(damage(file.read_bytes()))
    assert [builds(open_opencl(warm)) for _ in range(2)] == [1, 0]


def test_a_binary_that_the_driver_refuses_is_built_again(warm, monkeypatch):
    monkeypatch.setattr(DiskCache, "load", lambda *_: b"from another driver" * 10)
    assert builds(open_opencl(warm)) == 1


def test_a_new_driver_builds_and_tunes_again(warm):
    entry = discover().devices[0]
    upgraded = replace(entry, info=replace(entry.info, driver="a newer one")).open(warm)
    assert builds(upgraded) == 1
    assert upgraded.fingerprint != entry.open(warm).fingerprint


def test_an_unwritable_cache_costs_only_a_warning(tmp_path, caplog):
    (tmp_path / "file").touch()
    assert builds(open_opencl(tmp_path / "file")) == 1
    assert "cache_write_failed" in caplog.text


def test_threads_that_want_one_program_build_it_once():
    device = open_opencl(None)
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(builds, [device] * 4)) == {1}


def test_only_programs_in_use_and_the_latest_stay_in_memory(monkeypatch):
    monkeypatch.setattr(programs, "_KEPT_UNUSED", 1)
    device = open_opencl(None)

    def is_built_for(number):
        before = device.programs.built
        device.compile([replace(SMALL, options={**SMALL.options, "NUMBER": number})])
        return device.programs.built > before

    assert builds(device) == 1
    assert list(map(is_built_for, (1, 1, 2, 1))) == [True, False, True, True]
    assert builds(device) == 4  # SMALL is still alive


def test_a_build_error_carries_the_log():
    with pytest.raises(DeviceFault, match=r"(?s)pack_weights.cl did not build.*STORED_NONSENSE"):
        open_opencl(None).compile([replace(SMALL, options={"WEIGHT_TYPE": "NONSENSE"})])


def test_each_include_is_expanded_once():
    source = sources.program_source("edge/direct", {"HALF": False})
    assert source.startswith("#define HALF 0\n")
    assert "#include" not in source
    assert source.count("#define STORED(type)") == 1
