import os
import tempfile

import pytest

from tests.support.devices import device_names, open_test_device


def pytest_configure(config):
    # Servers that tune unasked would take the cores from the other tests.
    os.environ.setdefault("CONVSERVE_TUNE_SHARE", "0")
    # So would NumPy's idle threads, which spin. This reaches pytest's workers and their children.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # One cache for the run and its workers, and never the user's own.
    if "CONVSERVE_CACHE_DIR" not in os.environ:
        folder = tempfile.TemporaryDirectory(prefix="convserve-tests-")
        config.add_cleanup(folder.cleanup)
        os.environ["CONVSERVE_CACHE_DIR"] = folder.name


def pytest_generate_tests(metafunc):
    if "device_name" in metafunc.fixturenames:
        metafunc.parametrize("device_name", device_names())


@pytest.fixture
def device(device_name):
    return open_test_device(device_name)


@pytest.fixture
def opencl():
    """The name of an OpenCL device, for tests that cannot run without one."""
    return open_test_device("opencl").info.name
