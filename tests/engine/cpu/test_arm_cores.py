"""Each kind of Arm core has inner loops of its own, and all give the same bits."""

import os
import platform
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(platform.machine() != "aarch64", reason="needs an Arm processor")

# Depths with and without whole rounds, rows that leave a rest, and each kind of epilogue.
DIGEST = """
import hashlib
from dataclasses import replace
from convserve.engine.backend.candidates import candidates
from convserve.engine.check.bench import CandidateBench
from convserve.engine.cpu.device import CpuDevice
from convserve.ir.tensors import Form
from tests.support.cases import ACTIVATIONS, conv_problem

device, digest = CpuDevice(threads=2), hashlib.sha256()
layers = [(8, 1, 0), (27, 1, 2), (300, 1, 5), (3, 3, 1), (16, 3, 2)]
for precision, dtype in ("fp32", "float32"), ("fp16", "float16"):
    for channels, taps, activation in layers:
        for width in (23,) if precision == "fp32" else range(taps, taps + 9):
            problem = conv_problem((1, channels, taps, width), 24, (taps, taps), precision)
            problem = replace(problem, activation=ACTIVATIONS[activation])
            problem = replace(problem.with_residual(), in_half=precision == "fp16")
            problem = problem.in_forms(*[Form("nhwc", dtype)] * 2)
            names = ["gemm", "winograd_f2x3"] if precision == "fp32" else ["gemm_fp16"]
            for found in filter(None, (candidates(device, problem, it) for it in names)):
                bench = CandidateBench(device, problem)
                assert bench.check(found[0]).passed, problem
                digest.update(bench.output.tobytes())
print(digest.hexdigest())
"""


def test_every_core_gives_the_same_bits():
    settings = [
        {"CONVSERVE_ARM_CORE": "other"},
        {"CONVSERVE_ARM_CORE": "cortex-a55"},
        {"CONVSERVE_ARM_CORE": "cortex-a53", "CONVSERVE_A53_LOOP": "rhythm"},
        {"CONVSERVE_ARM_CORE": "cortex-a53", "CONVSERVE_A53_LOOP": "bursts"},
    ]
    digests = {
        subprocess.check_output([sys.executable, "-c", DIGEST], env=os.environ | it)
        for it in settings
    }
    assert len(digests) == 1
