"""Programs, queues and buffers through pyopencl."""

import struct
from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import pyopencl as cl
from pyopencl import _cl  # cl.Program adds pyopencl's include path, environment and warnings

from convserve.checks import Array
from convserve.engine.opencl import _replay
from convserve.engine.opencl.runtime.api import Api, Handle, Kernel, Value
from convserve.engine.opencl.runtime.faults import BuildError
from convserve.engine.opencl.runtime.launch import Launch

# Nothing that assumes finite values or reorders sums: the accuracy contract rules those out.
# No warnings, since some compilers print them on the process's own stderr.
_FLAGS = "-cl-std=CL1.2 -w"
_LARGEST_FILL = 1 << 28  # NVIDIA's driver can hang on one fill of several GiB
_HOST_VISIBLE = cl.mem_flags.READ_WRITE | cl.mem_flags.ALLOC_HOST_PTR


class OpenClApi(Api):
    revision = _FLAGS
    most_groups = (2**31 - 1,) * 3

    def __init__(self, device: cl.Device, shares_host_memory: bool) -> None:
        self._device, self.context = device, cl.Context([device])
        self._memory = _HOST_VISIBLE if shares_host_memory else cl.mem_flags.READ_WRITE
        self.native = _replay.Api.opencl(self.context.int_ptr)

    def build(self, source: str, registers: int) -> tuple[_cl._Program, bytes]:
        program = self._built(_cl._Program(self.context, source), registers)
        (binary,) = cast(list[bytes], program.get_info(cl.program_info.BINARIES))
        return program, binary

    def binary_of(self, source: str) -> bytes:
        """Without keeping a program, and without the GIL."""
        try:
            return _replay.binary_of(self.context.int_ptr, self._device.int_ptr, source, _FLAGS)
        except _replay.DriverError as error:
            raise BuildError(error) from error

    def load(self, binary: bytes, registers: int) -> _cl._Program:
        try:
            return self._built(_cl._Program(self.context, [self._device], [binary]), registers)
        except cl.Error as error:
            raise BuildError(error) from error

    def _built(self, program: _cl._Program, registers: int) -> _cl._Program:
        capped = registers and "cl_nv_compiler_options" in self._device.extensions
        flags = _FLAGS + (f" -cl-nv-maxrregcount={registers}" if capped else "")
        try:
            program._build(flags.encode(), [self._device])
        except cl.Error as error:
            log = program.get_build_info(self._device, cl.program_build_info.LOG)
            raise BuildError(error, str(log)) from error
        return program

    def kernel(
        self, program: _cl._Program, launch: Launch, arguments: Sequence[Value], overflow: Handle
    ) -> Kernel:
        kernel = cl.Kernel(program, launch.kernel)
        if kernel.num_args == len(arguments) + 1:
            arguments = *arguments, overflow
        for position, value in enumerate(arguments):
            if isinstance(value, int | float):
                kernel.set_arg(
                    position, struct.pack("f" if isinstance(value, float) else "i", value)
                )
            else:
                kernel.set_arg(position, cast(cl.Buffer | None, value))
        names = cl.kernel_work_group_info
        if any(kernel.get_work_group_info(names.COMPILE_WORK_GROUP_SIZE, self._device)):
            return Kernel(kernel, None)
        return Kernel(kernel, kernel.get_work_group_info(names.WORK_GROUP_SIZE, self._device))

    def queue(self) -> cl.CommandQueue:
        return cl.CommandQueue(self.context)

    def timed_queue(self, queue: Handle) -> tuple[Handle, _replay.Timer]:
        """Another, since a queue that profiles launches more slowly even when nothing is timed."""
        profiling = cl.command_queue_properties.PROFILING_ENABLE
        try:
            return cl.CommandQueue(self.context, properties=profiling), _replay.Timer.DEVICE
        except cl.Error as error:
            # Rusticl refuses where the kernel's driver has no timestamps, whatever it reports.
            if error.code != cl.status_code.INVALID_QUEUE_PROPERTIES:
                raise
            return queue, _replay.Timer.HOST

    def buffer(self, nbytes: int) -> cl.Buffer:
        return cl.Buffer(self.context, self._memory, nbytes)

    def constant(self, array: Array) -> cl.Buffer:
        flags = cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR
        return cl.Buffer(self.context, flags, hostbuf=array)

    def pinned(self, queue: Handle, nbytes: int) -> Array:
        buffer = cl.Buffer(self.context, _HOST_VISIBLE, nbytes)
        access = cl.map_flags.READ | cl.map_flags.WRITE
        # pyopencl's stub leaves out the event that comes with the array.
        map_buffer: Any = cl.enqueue_map_buffer
        array: Array = map_buffer(queue, buffer, access, 0, nbytes, np.uint8)[0]
        return array

    def fill(self, queue: Handle, buffer: Handle, byte: int, nbytes: int) -> None:
        where = cast(cl.CommandQueue, queue), cast(cl.Buffer, buffer)
        for at in range(0, nbytes, _LARGEST_FILL):
            count = min(_LARGEST_FILL, nbytes - at)
            cl.enqueue_fill_buffer(*where, np.full(1, byte, np.uint8), at, count).wait()
