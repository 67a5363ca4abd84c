"""Every portable kernel under Oclgrind. scripts/test-opencl.sh sets that up and names this file."""

from dataclasses import replace

import numpy as np
import pyopencl as cl
import pytest

from convserve.engine.backend.candidates import candidates
from convserve.engine.check.bench import CandidateBench
from convserve.engine.check.selftest import operation_cases
from convserve.engine.opencl.runtime import programs
from convserve.engine.opencl.runtime.arena import Arena
from convserve.engine.opencl.runtime.sources import program_source
from convserve.ir.structure import Structure
from convserve.ir.tensors import Form
from tests.support.cases import conv_problem
from tests.support.devices import open_test_device
from tests.support.opencl import in_own_forms, search_space, tiny_problems


@pytest.fixture
def oclgrind(monkeypatch):
    """Each tensor gets a buffer of its own, since an overrun inside an arena would go unseen."""
    device = open_test_device("opencl")
    assert "Oclgrind" in device.info.description

    def own_buffer(arena, ref):
        nans = np.full(max(ref.nbytes, 1), 0xFF, np.uint8)
        return cl.Buffer(device.api.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=nans)

    monkeypatch.setattr(Arena, "region", own_buffer)
    monkeypatch.setattr(programs, "_MOST_BUILDS_AT_ONCE", 1)  # its compiler is not thread-safe
    # It cannot run the hints that clang leaves where it inlines a restrict parameter.
    monkeypatch.setattr(
        programs, "program_source", lambda *it: "#define restrict\n" + program_source(*it)
    )
    return device


@pytest.fixture
def assert_clean(oclgrind, capfd):
    def check(problem, wanted):
        bench = CandidateBench(oclgrind, problem)
        for candidate in wanted:
            bench.bind(candidate)
            capfd.readouterr()  # the compiler's count of its warnings
            verdict = bench.check(candidate)
            assert capfd.readouterr().err == "", f"{candidate} on {problem}"
            assert verdict.passed, f"{candidate} on {problem}"

    return check


@pytest.mark.parametrize(("index", "report"), [("0", "data race"), ("i + 1", "Invalid write")])
def test_a_deliberate_fault_is_reported(oclgrind, capfd, index, report):
    source = f"kernel void bad(global int* p) {{ int i = get_global_id(0); p[{index}] = i; }}"
    queue = cl.CommandQueue(oclgrind.api.context)
    buffer = cl.Buffer(oclgrind.api.context, cl.mem_flags.READ_WRITE, 8)
    cl.Program(oclgrind.api.context, source).build().bad(queue, (2,), (2,), buffer).wait()
    assert report in capfd.readouterr().err


@pytest.mark.parametrize(
    ("name", "case"),
    [
        *(("direct", case) for case in ("few", "whole groups", "ragged groups")),
        ("winograd", "3x3"),
        ("implicit_gemm", "1x1"),
        ("stencil", "few"),
        ("stencil", "depthwise"),
    ],
)
def test_every_variant(oclgrind, assert_clean, name, case):
    problem = in_own_forms(oclgrind, name, tiny_problems()[case])
    assert_clean(problem, candidates(oclgrind, problem, name))


@pytest.mark.parametrize("algorithm", ["implicit_gemm", "winograd_gemm"])
def test_large_work_groups_on_a_padded_layer(oclgrind, assert_clean, algorithm):
    """Each of their groups takes long to simulate, so this runs one variant."""
    problem = in_own_forms(oclgrind, algorithm, conv_problem((1, 5, 5, 7), 9, (3, 3), padding=1))
    assert_clean(problem, candidates(oclgrind, problem, algorithm)[:1])


@pytest.mark.parametrize(
    ("name", "case"), [("direct", "3x3"), ("pointwise", "1x1"), ("depthwise", "depthwise")]
)
def test_every_register_tile(oclgrind, assert_clean, name, case):
    problem = in_own_forms(oclgrind, name, tiny_problems()[case])
    assert_clean(problem, search_space(oclgrind, name, problem))


@pytest.mark.parametrize(
    ("src", "dst"),
    [
        (Form("nhwc", "uint8"), Form("nchw")),
        (Form("nc16hw16", "float16"), Form("nc16hw16", "float16")),
        (Form("nchw"), Form("nhwc")),
    ],
)
@pytest.mark.parametrize("case", ["3x3", "1x1", "depthwise"])
def test_other_forms_and_call_weights(oclgrind, assert_clean, case, src, dst):
    problem = tiny_problems()[case].in_forms(src, dst)
    problem = replace(problem, precision="fp16") if src.dtype == "float16" else problem
    problem = problem.with_call_weights() if dst.layout == "nhwc" else problem
    name = {"3x3": "direct" if problem.call_weights else "winograd", "1x1": "pointwise"}.get(
        case, case
    )
    assert_clean(problem, candidates(oclgrind, problem, name)[:1])


@pytest.mark.parametrize(
    ("name", "kernel"),
    [("low_rank", (3, 4)), ("running_sum", (3, 4)), ("fft", (6, 6)), ("fft", (1, 32))],
)
def test_filters(oclgrind, assert_clean, name, kernel):
    problem = conv_problem((1, 2, 5, 7), 2, kernel, groups=2, padding="same")
    problem = replace(problem, padding_mode="symmetric", structure=Structure(1, box=True))
    assert_clean(problem, candidates(oclgrind, problem, name)[:1])


@pytest.mark.parametrize("case", operation_cases(3))
def test_the_other_operations(oclgrind, assert_clean, case):
    for dst in Form("nc4hw4"), Form():
        problem = operation_cases(3)[case]
        problem = problem.in_forms(problem.src if case == "convert" else dst, dst)
        assert_clean(problem, candidates(oclgrind, problem))
