"""Worker contexts and Executions: memory, copies, timings and faults."""

import gc
import threading
from ctypes import CFUNCTYPE, c_char, c_size_t, c_uint64, c_void_p, cast, py_object, pythonapi
from dataclasses import replace

import numpy as np
import pyopencl as cl
import pytest

import convserve as cs
from convserve.engine.backend.plan import ArenaRef
from convserve.engine.devices import default_cache_dir
from convserve.engine.lower.lowering import lower
from convserve.engine.lower.signature import Signature
from convserve.engine.opencl._replay import extension_function
from convserve.engine.planning.planner import Planner
from convserve.engine.tune.cache import TuningCache
from convserve.errors import DeviceFault, FailedPrecondition, ResourceExhausted
from convserve.ir.tensors import aligned_bytes
from convserve.model.pipeline import as_pipeline
from tests.support.opencl import WITHOUT_CUDA, open_opencl

DOUBLE = as_pipeline(cs.Conv2d(2 * np.eye(4).reshape(4, 4, 1, 1)))


class Ledger:
    def __init__(self, limit=1 << 40):
        self.limit, self.used = limit, 0

    def reserve(self, nbytes):
        if self.used + nbytes > self.limit:
            raise ResourceExhausted("over budget")
        self.used += nbytes

    def release(self, nbytes):
        self.used -= nbytes


@pytest.fixture(params=["shared", "intel", "nvidia"])
def traits(request):
    """Any runtime can be driven as a discrete card is, through pinned memory and by polling."""
    return (
        {"shares_host_memory": False, "vendor": request.param} if request.param != "shared" else {}
    )


@pytest.fixture
def cl_device(traits):
    return open_opencl(default_cache_dir(), Ledger(), **traits)


@pytest.fixture
def plain_device(traits):
    return open_opencl(default_cache_dir(), **traits | WITHOUT_CUDA)


def plan_for(device, size):
    graph = lower(DOUBLE, Signature.of_shapes(DOUBLE, [(1, 4, size, size)]), "fp32")
    return Planner(device, TuningCache()).plan(graph, algorithm="pointwise")


def array_at(shape, offset):
    return aligned_bytes(4 * np.prod(shape) + offset)[offset:].view(np.float32).reshape(shape)


def run_and_check(execution, offset=0, timed=False, seed=0):
    x, y = (array_at(execution.plan.inputs[0].shape, offset) for _ in range(2))
    x[...] = np.random.default_rng(seed).integers(-99, 99, x.shape)
    x.flags.writeable = False
    timings = execution.run([x], [y], timed)
    np.testing.assert_array_equal(y, 2 * x)
    return x, y, timings


@pytest.mark.parametrize("size", [3, 70, 400], ids=["small", "borrowable", "several pieces"])
def test_arrays_at_any_alignment_in_turn(cl_device, size):
    execution = cl_device.open_context().bind(plan_for(cl_device, size))
    for seed, offset in enumerate((0, 4, 16, 4, 0)):
        run_and_check(execution, offset, seed=seed)


def test_extension_functions_are_found_by_name():
    platform = open_opencl(default_cache_dir()).handle.platform.int_ptr
    assert extension_function(platform, "clIcdGetPlatformIDsKHR")
    assert not extension_function(platform, "clNoSuchFunction")


@pytest.mark.parametrize("granted", [True, False], ids=["granted", "refused"])
def test_mali_imports_the_callers_arrays_or_else_copies_them(granted):
    """A CPU runtime stands in for Arm's driver, as it too works on host memory where it lies."""
    mali = {"vendor": "mali", "extensions": frozenset({"cl_arm_import_memory_host"})}
    device, asked, buffers = open_opencl(default_cache_dir(), **mali), [], []
    if device.info.is_gpu:
        pytest.skip("a GPU's driver may keep a copy")

    @CFUNCTYPE(c_void_p, c_void_p, c_uint64, c_void_p, c_void_p, c_size_t, c_void_p)
    def import_memory(context, flags, properties, memory, size, code):
        asked.append(memory)
        if not granted:
            return None
        host = (c_char * size).from_address(memory)
        buffers.append(
            cl.Buffer(device.api.context, flags | cl.mem_flags.USE_HOST_PTR, hostbuf=host)
        )
        buffers.append(cl.Buffer.from_int_ptr(buffers[-1].int_ptr, retain=True))
        pythonapi.Py_IncRef(py_object(buffers[-1]))  # this reference is the caller's to release
        return buffers[-1].int_ptr

    device.import_function = cast(import_memory, c_void_p).value
    execution = device.open_context().bind(plan_for(device, 72))
    x, y, _ = run_and_check(execution)
    assert asked == [x.ctypes.data, y.ctypes.data]
    run_and_check(execution, offset=16, seed=1)
    assert len(asked) == 2


def test_a_device_that_shares_memory_works_on_the_callers_arrays():
    device = open_opencl(default_cache_dir())
    if device.info.is_gpu:
        pytest.skip("a GPU's driver may keep a copy")
    execution = device.open_context().bind(plan_for(device, 70))
    _, y, _ = arrays = run_and_check(execution)
    y.fill(0)
    execution.replay(1)  # which copies nothing back
    np.testing.assert_array_equal(y, 2 * arrays[0])


def test_the_arena_grows_and_earlier_executions_bind_again(cl_device):
    worker, budget = cl_device.open_context(), cl_device.budget
    small = worker.bind(plan_for(cl_device, 5))
    run_and_check(small)
    before = worker.nbytes
    large = worker.bind(plan_for(cl_device, 50))
    assert worker.nbytes > before
    for execution in large, small, large:
        run_and_check(execution)
    assert budget.used == worker.nbytes + cl_device.resources.nbytes
    worker.trim()
    assert (worker.nbytes, budget.used) == (0, cl_device.resources.nbytes)
    run_and_check(small)
    assert worker.nbytes == before
    del worker, small, large, execution
    gc.collect()
    assert budget.used == 0


def test_a_refused_arena_leaves_the_worker_usable(cl_device):
    worker = cl_device.open_context()
    small = worker.bind(plan_for(cl_device, 5))
    cl_device.budget.limit = 100_000
    with pytest.raises(ResourceExhausted):
        worker.bind(plan_for(cl_device, 500))
    run_and_check(small)


def test_sizes_past_the_kernels_indices_and_the_drivers_buffers_are_refused(cl_device):
    plan = plan_for(cl_device, 5)
    step = plan.steps[0]._replace(workspace=(ArenaRef(0, 1 << 33),))
    with pytest.raises(ResourceExhausted, match="at most 2147483647"):
        cl_device.open_context().bind(replace(plan, steps=(step,)))
    step = step._replace(workspace=tuple(ArenaRef(i << 50, 1 << 31) for i in range(2)))
    cl_device._largest_buffer = 1 << 30
    huge = replace(plan, steps=(step,), arena_bytes=1 << 51)
    with pytest.raises(ResourceExhausted, match="the largest buffer"):
        cl_device.open_context().bind(huge)


def test_kernel_times_come_only_when_asked_for(cl_device):
    execution = cl_device.open_context().bind(plan_for(cl_device, 70))
    assert not run_and_check(execution)[2].kernels
    kernels = run_and_check(execution, timed=True)[2].kernels
    assert len(kernels) == len(execution.plan.kernels)
    assert min(kernels) > 0


def test_replay_needs_the_last_arrays_and_survives_a_trim(cl_device):
    worker = cl_device.open_context()
    execution = worker.bind(plan_for(cl_device, 70))
    kept = run_and_check(execution)
    worker.trim()
    assert execution.replay(3) > 0
    del kept
    with pytest.raises(FailedPrecondition):
        execution.replay(1)


def test_arrays_of_the_wrong_size_are_refused(cl_device):
    execution = cl_device.open_context().bind(plan_for(cl_device, 5))
    with pytest.raises(ValueError, match="not the plan's"):
        execution.run([np.zeros(100, np.float32)], [np.zeros(99, np.float32)])


def test_a_driver_error_is_a_device_fault_and_spares_the_worker(plain_device):
    plan, worker = plan_for(plain_device, 5), plain_device.open_context()
    step = plan.steps[0]
    unset = tuple(replace(it, arguments=it.arguments[:-2]) for it in step.launches)
    broken = worker.bind(replace(plan, steps=(step._replace(launches=unset), *plan.steps[1:])))
    with pytest.raises(DeviceFault, match=r"opencl:0: launching \w+ failed with OpenCL error -52"):
        run_and_check(broken)
    run_and_check(worker.bind(plan))


def test_other_threads_run_while_one_waits_for_the_device(plain_device):
    worker = plain_device.open_context()
    execution = worker.bind(plan_for(plain_device, 5))
    gate, results = cl.UserEvent(plain_device.api.context), []
    held = cl.enqueue_barrier(worker.queue, wait_for=[gate])
    worker = threading.Thread(target=lambda: results.append(run_and_check(execution)))
    worker.start()
    worker.join(0.2)  # this would never return if the worker held the GIL
    assert not results
    gate.set_status(cl.command_execution_status.COMPLETE)
    worker.join()
    held.wait()
    assert results
