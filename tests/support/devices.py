"""The devices that engine tests run on.

CONVSERVE_TEST_DEVICES narrows them to a comma-separated list such as "cpu-neon,opencl".
"""

import os
from functools import cache

from convserve.engine.devices import default_cache_dir, open_device
from convserve.engine.planning.planner import Planner
from convserve.engine.run.prepared import Prepared
from convserve.engine.tune.cache import TuningCache
from convserve.errors import FailedPrecondition
from convserve.model.pipeline import as_pipeline
from tests.support.tools import missing


def device_names():
    """Every instruction set that this CPU has, and the first OpenCL device, a GPU if any."""
    if chosen := os.environ.get("CONVSERVE_TEST_DEVICES"):
        return chosen.split(",")
    from convserve.engine.cpu.device import supported_isas

    return [*(f"cpu-{isa}" for isa in supported_isas()), "opencl"]


def open_test_device(name, threads=2):
    return _open_cpu(name, threads) if name.startswith("cpu") else _open_opencl(name)


def prepare_on(device, model, precision="fp32", tune="off", algorithm=None):
    """`cs.prepare` for a device that is already open."""
    return Prepared(as_pipeline(model), Planner(device, TuningCache()), precision, tune, algorithm)


@cache
def _open_cpu(name, threads):
    from convserve.engine.cpu.device import CpuDevice

    return CpuDevice(threads=threads, isa=name.partition("-")[2] or None)


@cache
def _open_opencl(name):
    try:
        return open_device(name, None, default_cache_dir())
    except FailedPrecondition as error:
        return missing("opencl", str(error))
