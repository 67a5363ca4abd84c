"""Runs OpenCL C on an NVIDIA card through CUDA's driver, which has graphs and `wgmma`."""

import ctypes
import inspect
import json
import logging
from collections.abc import Callable, Sequence
from ctypes import byref, c_int, c_size_t, c_void_p
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import pyopencl as cl

from convserve.checks import Array
from convserve.engine.backend.disk_cache import digest
from convserve.engine.opencl import _replay
from convserve.engine.opencl.runtime import ptx
from convserve.engine.opencl.runtime.api import Api, Handle, Kernel, Value
from convserve.engine.opencl.runtime.faults import BuildError
from convserve.engine.opencl.runtime.launch import Launch
from convserve.engine.opencl.runtime.libcuda import Context, Owned
from convserve.engine.opencl.runtime.opencl_api import OpenClApi
from convserve.engine.opencl.runtime.sources import program_source

_log = logging.getLogger(__name__)

# From cuda.h.
_STREAM_NON_BLOCKING, _INPUT_PTX = 1, 1
_ERROR_LOG, _ERROR_LOG_BYTES = 5, 6
_MOST_ITEMS, _MOST_DYNAMIC_BYTES = 0, 8


class _Function(NamedTuple):
    int_ptr: int
    module: Owned  # it goes with this


# By name. They are looked up with the build, since each call that releases the GIL can cost a
# worker milliseconds beside a planner.
_Program = dict[str, Kernel]


class CudaApi(Api):
    """`compile_ptx` is the card's OpenCL compiler."""

    revision = f"{OpenClApi.revision} {digest(inspect.getsource(ptx))}"
    most_groups = (2**31 - 1, 65535, 65535)

    def __init__(self, context: Context, compile_ptx: Callable[[str], bytes]) -> None:
        self._context, self._compile_ptx = context, compile_ptx
        self.native = _replay.Api.cuda(context.int_ptr, context.address_of)

    def build(self, source: str, registers: int) -> tuple[_Program, bytes]:
        made = ptx.for_cuda(self._compile_ptx(source), registers, ptx.SM_90A in source)
        about = json.dumps([made.kernels, made.local_bytes]).encode()
        binary = about + b"\n" + self._assembled(made.text)
        return self.load(binary, registers), binary

    def _assembled(self, text: bytes) -> bytes:
        call, log = self._context.call, ctypes.create_string_buffer(4096)
        names = (c_int * 2)(_ERROR_LOG, _ERROR_LOG_BYTES)
        values = (c_size_t * 2)(ctypes.addressof(log), len(log))
        linker, code, size = c_void_p(), c_void_p(), c_size_t()
        call("cuLinkCreate_v2", 2, names, values, byref(linker))
        try:
            given = text, c_size_t(len(text) + 1)
            call("cuLinkAddData_v2", linker, _INPUT_PTX, *given, None, 0, None, None)
            call("cuLinkComplete", linker, byref(code), byref(size))
            return ctypes.string_at(code, size.value)
        except _replay.DriverError as error:
            raise BuildError(error, log.value.decode(errors="replace")) from error
        finally:
            call("cuLinkDestroy", linker)

    def load(self, binary: bytes, registers: int) -> _Program:
        about, _, code = binary.partition(b"\n")
        try:
            names, local_bytes = json.loads(about)
            module = Owned(self._context, "cuModuleLoadData", "cuModuleUnload", code)
            return {name: self._looked_up(module, name, local_bytes) for name in names}
        except (ValueError, _replay.DriverError) as error:
            raise BuildError(error) from error

    def _looked_up(self, module: Owned, name: str, local_bytes: int) -> Kernel:
        context, most_items = self._context, c_int()
        function = context.made("cuModuleGetFunction", module, name.encode())
        context.call("cuFuncGetAttribute", byref(most_items), _MOST_ITEMS, function)
        if local_bytes:
            context.call("cuFuncSetAttribute", function, _MOST_DYNAMIC_BYTES, local_bytes)
        return Kernel(_Function(function.value or 0, module), most_items.value, (), local_bytes)

    def kernel(
        self, program: _Program, launch: Launch, arguments: Sequence[Value], overflow: Handle
    ) -> Kernel:
        # The driver reads as many as the kernel takes.
        return program[launch.kernel]._replace(arguments=list(map(_bits, (*arguments, overflow))))

    def queue(self) -> Handle:
        return Owned(self._context, "cuStreamCreate", "cuStreamDestroy_v2", _STREAM_NON_BLOCKING)

    def timed_queue(self, queue: Handle) -> tuple[Handle, _replay.Timer]:
        return queue, _replay.Timer.DEVICE

    def buffer(self, nbytes: int) -> Owned:
        allocate = partial(Owned, self._context, "cuMemAlloc_v2", "cuMemFree_v2", c_size_t(nbytes))
        try:
            return allocate()
        except _replay.DriverError:  # the buffer that this one replaces may not be freed yet
            self._context.finish_destroying()
            return allocate()

    def constant(self, array: Array) -> Handle:
        buffer, queue = self.buffer(array.nbytes), self.queue()
        given = c_void_p(array.ctypes.data), c_size_t(array.nbytes)
        self._context.call("cuMemcpyHtoDAsync_v2", buffer, *given, queue)
        self._context.call("cuStreamSynchronize", queue)
        return buffer

    def pinned(self, queue: Handle, nbytes: int) -> Array:
        address = self._context.made("cuMemAllocHost_v2", c_size_t(nbytes))
        memory = (ctypes.c_uint8 * nbytes).from_address(address.value or 0)
        self._context.destroy_with(memory, "cuMemFreeHost", address)
        return np.frombuffer(memoryview(memory), np.uint8)

    def fill(self, queue: Handle, buffer: Handle, byte: int, nbytes: int) -> None:
        self._context.call("cuMemsetD8Async", buffer, byte, c_size_t(nbytes), queue)
        self._context.call("cuStreamSynchronize", queue)


def _bits(value: Value) -> int:
    if isinstance(value, float):
        return int(np.float32(value).view(np.uint32))
    if isinstance(value, int):
        return value & 0xFFFFFFFF
    return 0 if value is None else value.int_ptr


def check_work_items(api: Api, hopper: bool) -> None:
    """How the PTX finds a work item's place is not documented, so a slice of a grid is run."""
    options = {"HOPPER": hopper} | ({"SM_90A": f'"{ptx.SM_90A}"'} if hopper else {})
    launch = Launch(file="common/work_items", options=options, arguments=(), grid=(), stage="")
    offset, grid, local = (4, 6, 3), (8, 4, 3), (4, 2, 1)
    items = np.indices(grid).reshape(3, -1).T + offset
    found = np.empty((len(items), 2, 3), np.int32)
    program, _ = api.build(program_source(launch.file, launch.options), 0)
    queue, buffer = api.queue(), api.buffer(found.nbytes)
    api.fill(queue, buffer, 0xFF, found.nbytes)
    kernel = api.kernel(program, launch, (buffer, *grid), buffer)
    where = kernel.handle.int_ptr, "the first launch", offset, grid, local
    launches = [_replay.Launch(*where, 0.0, 0, kernel.arguments, kernel.local_bytes)]
    ports = [_replay.Port(buffer.int_ptr, found.nbytes, False, 0, 0, 0, [])]
    replay = _replay.Replay(api.native, False, 1, 1.0, np.inf, launches, ports, 0, None)
    replay.run(queue.int_ptr, [], [found], _replay.Timer.NONE, _replay.Interrupt())
    expected = np.stack([items, items // local], 1)
    if not np.array_equal(found[np.ravel_multi_index((items % grid).T, grid)], expected):
        raise _replay.DriverError("work items are numbered in an unknown way")


@cache
def open_cuda(device: cl.Device, hopper: bool) -> Api | None:
    """None, with a warning, if the driver does not allow it. OpenCL then launches the kernels."""
    compiler = OpenClApi(device, shares_host_memory=False)
    try:
        context = Context(ctypes.CDLL("libcuda.so.1"), _replay.device_uuid(device.int_ptr))
        api = CudaApi(context, compiler.binary_of)
        check_work_items(api, hopper)
    except (OSError, BuildError, _replay.DriverError) as error:
        _log.warning("cuda_graphs_unavailable", extra={"cause": str(error)})
        return None
    return api
