"""OpenCL devices with a cache, a budget or traits of a test's own, and tiny problems for them."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pyopencl as cl

from convserve.engine.backend.candidates import candidates, refinements
from convserve.engine.check.bench import CandidateBench
from convserve.engine.opencl.device import OfflineDevice
from convserve.engine.opencl.discovery import discover
from convserve.engine.opencl.traits import read_traits
from convserve.ir.constants import Constants
from convserve.ir.functions import Activation
from tests.support.cases import conv_problem, form_pairs
from tests.support.tools import missing

# Traits that make any runtime get the kernels and the transfers of a discrete card.
CARD = {
    "shares_host_memory": False,
    "vendor": "nvidia",
    "compute_units": 132,
    "megahertz": 1980,
    "local_bytes": 48 << 10,
}
# On an NVIDIA card, this has OpenCL launch the kernels, as it does on every other device.
WITHOUT_CUDA = {"extensions": frozenset()}


def open_opencl(cache_dir, budget=None, **traits):
    found = discover()
    if not found.devices:
        missing("opencl", " ".join(found.notes))
    entry = found.devices[0]
    return replace(entry, traits=replace(entry.traits, **traits)).open(cache_dir, budget)


def _reported(vendor, name, units, megahertz, extensions="", *, group=256, local=32, **more):
    fields = {
        "type": cl.device_type.GPU,
        "max_compute_units": units,
        "max_clock_frequency": megahertz,
        "max_work_group_size": group,
        "max_work_item_sizes": [group, group, 64],
        "local_mem_size": local << 10,
        "host_unified_memory": 1,
    }
    return SimpleNamespace(vendor=vendor, name=name, extensions=extensions, **fields | more)


def _nvidia(name, units, megahertz, major):
    capability = {"compute_capability_major_nv": major, "compute_capability_minor_nv": 0}
    limits = {"group": 1024, "local": 48, "host_unified_memory": 0}
    query = "cl_nv_device_attribute_query"
    return _reported("NVIDIA Corporation", name, units, megahertz, query, **limits, **capability)


_HALF = "cl_khr_fp16"
_INTEL = f"{_HALF} cl_intel_subgroups cl_intel_required_subgroup_size"
# What the drivers of GPUs that CI lacks say of them.
REPORTS = {
    "mali": _reported("ARM", "Mali-G610 r0p0", 4, 1000, _HALF, group=1024),
    "adreno": _reported("QUALCOMM", "QUALCOMM Adreno(TM)", 3, 1, _HALF, group=1024),
    "intel": _reported("Intel(R) Corporation", "UHD Graphics", 24, 750, _INTEL, group=512),
    "arc": _reported("Intel(R) Corporation", "Arc A380", 128, 2450, _INTEL, host_unified_memory=0),
    "amd": _reported("Advanced Micro Devices, Inc.", "gfx1032", 14, 2750, host_unified_memory=0),
    "volta": _nvidia("Tesla V100", 80, 1530, 7),
    "ampere": _nvidia("NVIDIA A100", 108, 1410, 8),
    "hopper": _nvidia("NVIDIA H100", 132, 1980, 9),
    "v3d": _reported("Mesa", "V3D 7.1", 1, 0, local=16),
    "cpu": _reported("AuthenticAMD", "pthread", 2, 2600, group=4096, type=cl.device_type.CPU),
}


def stand_in(name):
    """All that planning needs of a device. It cannot build or run anything."""
    return OfflineDevice(read_traits(REPORTS[name]))


def _tiny(shape, out_channels, kernel, **more):
    problem = conv_problem(shape, out_channels, kernel, **more)
    return replace(problem.with_residual(), activation=Activation("clip", -1.0, 1.5))


def tiny_problems(precision="fp32"):
    """Ragged along every axis, for every tile."""
    return {
        "3x3": _tiny((2, 7, 5, 7), 9, (3, 3), precision=precision, padding=(1, 0, 1, 2)),
        "1x1": _tiny((2, 67, 5, 5), 19, (1, 1), precision=precision, stride=2),
        "few": _tiny(
            (1, 3, 9, 11),
            18,
            (5, 4),
            precision=precision,
            stride=2,
            padding=2,
            padding_mode="reflect",
        ),
        "depthwise": _tiny((2, 6, 5, 7), 6, (3, 3), precision=precision, groups=6, padding=1),
        "whole groups": _tiny((1, 8, 5, 7), 24, (2, 3), precision=precision, groups=2, dilation=2),
        "ragged groups": _tiny((1, 6, 5, 7), 9, (3, 2), precision=precision, groups=3, padding=1),
    }


def in_own_forms(device, name, problem):
    """In the first forms in which the algorithm takes it; None if there are none."""
    formed = (problem.in_forms(a, b) for a, b in form_pairs(device, problem.precision))
    return next((it for it in formed if candidates(device, it, name)), None)


def search_space(device, name, problem):
    """Every variant, and every refinement of the first."""
    variants = candidates(device, problem, name)
    return list(dict.fromkeys([*variants, *refinements(device, problem, variants[0])]))


def assert_confined(device, problem, wanted):
    """Spoils the first image. Results must be float64's, and the other images keep their bits."""
    reads, constants = problem.sample_reads(), Constants.of(object(), *problem.sample_constants())
    x = reads[0].copy()
    x[0, 0, 0, 0], x[0, -1, -1, -1] = np.nan, -np.inf
    x[0, x.shape[1] // 2, x.shape[2] // 4 * 2, x.shape[3] // 4 * 2] = np.inf
    clean = CandidateBench(device, problem, constants, reads)
    spoiled = CandidateBench(device, problem, constants, [x, *reads[1:]])
    for candidate in wanted:
        clean.run(candidate)
        assert spoiled.check(candidate).passed, candidate
        assert np.isnan(spoiled.output[0]).any(), candidate
        np.testing.assert_array_equal(spoiled.output[1:3], clean.output[1:3], str(candidate))
