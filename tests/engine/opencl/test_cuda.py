"""Launching through CUDA's driver: on a stand-in for it, and on a card where there is one."""

import gc
import threading

import numpy as np
import pyopencl as cl
import pytest

import convserve as cs
from convserve import ops
from convserve.engine.devices import default_cache_dir
from convserve.engine.opencl._replay import DriverError
from convserve.engine.opencl.runtime import cuda_api, driver, ptx
from convserve.engine.opencl.runtime.faults import BuildError
from convserve.errors import DeviceFault
from tests.support.devices import prepare_on
from tests.support.fake_cuda import ILLEGAL_ADDRESS, FakeCuda
from tests.support.opencl import CARD, WITHOUT_CUDA, open_opencl
from tests.support.server import eventually

NVIDIA = CARD | {
    "extensions": frozenset({"cl_nv_device_attribute_query", "cl_khr_device_uuid"}),
    "compute_capability": (0, 0),  # the stand-in has no tensor cores
}
WEIGHT = np.random.default_rng(0).standard_normal((4, 4, 3, 3)) / 6
MODEL = cs.Pipeline(
    "x",
    [
        cs.Node("a", cs.Conv2d(WEIGHT, padding=1, activation="relu"), "x"),
        cs.Node("b", ops.Pool("max", 2), "a"),
        cs.Node("y", cs.Conv2d(WEIGHT, padding=1), "b"),
    ],
    "y",
)
X = np.random.default_rng(1).standard_normal((2, 4, 40, 36), np.float32)


@pytest.fixture
def fake(monkeypatch):
    library = FakeCuda(open_opencl(None).handle)
    monkeypatch.setattr(driver, "open_cuda", lambda *_: library.api())
    return library


@pytest.fixture(params=["stand-in", "card"])
def device(request):
    if request.param == "stand-in":
        request.getfixturevalue("fake")
        return open_opencl(None, **NVIDIA)
    card = open_opencl(default_cache_dir())
    if not card.traits.has_cuda:
        pytest.skip("needs an NVIDIA card")
    return card


def assert_right(run, x=X, tolerance=1e-4):
    np.testing.assert_allclose(run(x), cs.prepare(MODEL, tune="off")(x), atol=tolerance)


@pytest.mark.parametrize("sliced", [False, True])
def test_a_network_runs_and_is_timed(device, sliced):
    assert isinstance(device.api, cuda_api.CudaApi)
    if sliced:
        device.slice_seconds, device.fewest_slice_items = 1e-6, 1
    run = prepare_on(device, MODEL)
    assert_right(run)
    run._worker.context.poison()
    assert_right(run, X[::-1] + 1)
    times = [seconds for _, seconds in run.kernel_times()]
    assert len(times) == len(run.plan.kernels) and min(times) > 0
    assert run.replay(12) > 0


def test_an_overflow_in_halves_is_noticed_once(device):
    run = prepare_on(device, MODEL, "fp16")
    assert_right(run, X * 1e5, tolerance=10)
    assert_right(run, tolerance=2e-2)
    assert not run._worker.context.overflow.raised


def test_a_call_is_one_graph_and_a_replay_runs_each_kernel_as_often_as_asked(fake):
    run = prepare_on(open_opencl(None, **NVIDIA), MODEL)
    run(X)
    kernels = len(run.plan.kernels)
    assert (fake.graph_launches, fake.kernel_launches) == (1, kernels)
    run.replay(23)
    assert (fake.graph_launches, fake.kernel_launches) == (1 + 2 + 3, 24 * kernels)


def test_a_fault_has_cudas_name_and_nothing_is_left_behind(fake):
    run = prepare_on(open_opencl(None, **NVIDIA), MODEL)
    run(X)
    run.kernel_times()
    fake.fault = ILLEGAL_ADDRESS
    with pytest.raises(DeviceFault, match=r"opencl:0: cuGraphLaunch .* CUDA_ERROR_ILLEGAL_ADDRESS"):
        run(X)
    assert fake.live and fake.depth == 0
    del run
    gc.collect()
    eventually(lambda: not fake.live, "everything to be destroyed")


def test_dropping_a_buffer_never_waits_for_the_card_but_its_successor_may(fake):
    api, fake.memory = fake.api(), 100
    fake.idle.clear()
    api.buffer(60)
    assert fake.live
    threading.Timer(0.1, fake.idle.set).start()
    kept = api.buffer(70)
    with pytest.raises(DriverError, match="cuMemAlloc_v2 failed with CUDA_ERROR_OUT_OF_MEMORY"):
        api.buffer(31)
    assert list(fake.live) == [kept.int_ptr]


def test_a_driver_that_drops_the_offset_is_found_out(fake, monkeypatch):
    api = fake.api()
    cuda_api.check_work_items(api, hopper=False)
    build = api.build
    unshifted = "#define get_global_offset(axis) 0\n"
    monkeypatch.setattr(api, "build", lambda source, cap: build(unshifted + source, cap))
    with pytest.raises(DriverError, match="numbered in an unknown way"):
        cuda_api.check_work_items(api, hopper=False)


def test_a_card_that_cuda_does_not_list_is_left_to_opencl(fake, monkeypatch, caplog):
    monkeypatch.setattr(cuda_api.ctypes, "CDLL", lambda _: fake.library)
    monkeypatch.setattr(cuda_api._replay, "device_uuid", lambda _: b"hidden from CUDA")
    monkeypatch.setattr(driver, "open_cuda", cuda_api.open_cuda.__wrapped__)
    device = open_opencl(default_cache_dir(), **NVIDIA | {"compute_capability": (9, 0)})
    assert [it.cause for it in caplog.records] == ["CUDA does not list this card"]
    assert not device.warpgroups
    assert_right(prepare_on(device, MODEL))


def test_the_compiler_gives_a_binary_or_its_log():
    api = open_opencl(None, **WITHOUT_CUDA).api
    program = api.load(api.binary_of("kernel void k(global int* p) { *p = 1; }"), 0)
    assert cl.Kernel(program, "k").num_args == 1
    with pytest.raises(BuildError, match="nonsense"):
        api.binary_of("kernel void k() { nonsense; }")


OPENCL_PTX = b""".target sm_90, texmode_independent
.address_size 64
.entry k(
\t.param .u32 k_param_0
)
.reqntid 128, 1, 1
{
\t.shared .align 16 .b8 k_$_tile[65536];
\tmov.b32 \t%r1, %envreg0;
\tmov.b32 \t%r2, %envreg4;
\t//sm_90a wgmma.fence.sync.aligned;
}
\0"""


def test_the_compilers_ptx_is_made_fit_for_cuda():
    text, kernels, local_bytes = ptx.for_cuda(OPENCL_PTX, 96, for_hopper=True)
    assert (kernels, local_bytes) == (["k"], 65536)
    assert b" ".join(text.split()) == (
        b".target sm_90a .address_size 64 .extern .shared .align 16 .b8 k_$_tile[]; .entry k("
        b".param .u32 offset3, .param .u32 offset4, .param .u32 offset5, .param .u32 k_param_0 )"
        b" .maxnreg 96 .reqntid 128, 1, 1 { mov.b32 %r1, 0; ld.param.u32 %r2, [offset4];"
        b" wgmma.fence.sync.aligned; }"
    )


@pytest.mark.parametrize(
    "binary",
    [b"\x7fELF\xff", OPENCL_PTX.replace(b"//sm_90a", b""), OPENCL_PTX.replace(b"reg4", b"reg6")],
    ids=["machine code", "no comments", "another register"],
)
def test_ptx_of_an_unknown_kind_is_refused(binary):
    with pytest.raises(BuildError):
        ptx.for_cuda(binary, 0, for_hopper=True)
