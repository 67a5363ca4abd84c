"""A stand-in for NVIDIA's driver library, which runs the kernels on an OpenCL runtime.

Its functions are real C functions with the signatures of cuda.h. Its "PTX" is OpenCL C in hex.
"""

import ctypes
import itertools
import math
import re
import struct
import threading
import time
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_float, c_int, c_uint, c_void_p
from types import SimpleNamespace

import numpy as np
import pyopencl as cl

from convserve.engine.opencl.runtime.cuda_api import CudaApi
from convserve.engine.opencl.runtime.libcuda import Context

UUID = bytes(range(16))
OUT_OF_MEMORY, INVALID_CONTEXT, ILLEGAL_ADDRESS = 2, 201, 700
_ERRORS = {
    OUT_OF_MEMORY: c_char_p(b"CUDA_ERROR_OUT_OF_MEMORY"),
    INVALID_CONTEXT: c_char_p(b"CUDA_ERROR_INVALID_CONTEXT"),
    ILLEGAL_ADDRESS: c_char_p(b"CUDA_ERROR_ILLEGAL_ADDRESS"),
}
_TYPES = {"p": c_void_p, "i": c_int, "s": c_char_p, "o": POINTER(c_void_p), "n": POINTER(c_int)}
_TYPES["f"] = POINTER(c_float)
_SPACING = 1 << 32  # between handles, so that an address shows its buffer
_Untyped = type("_Untyped", (ctypes._CFuncPtr,), {"_flags_": 1, "_restype_": c_int})


class _Node(ctypes.Structure):
    _fields_ = [
        ("function", c_void_p),
        ("groups", c_uint * 3),
        ("items", c_uint * 3),
        ("local_bytes", c_uint),
        ("arguments", POINTER(POINTER(ctypes.c_uint64))),
    ]


def _host(address, nbytes):
    return np.frombuffer((ctypes.c_uint8 * nbytes).from_address(address), np.uint8)


class FakeCuda:
    """`live` has what is not yet destroyed. `fault`, if set, is what every launch returns.

    Buffers may take `memory` bytes, and freeing one waits until `idle` is set.
    """

    def __init__(self, device):
        self._context = cl.Context([device])
        self._queue = cl.CommandQueue(self._context)
        self._handles, self._thread = itertools.count(_SPACING, _SPACING), threading.local()
        self.live, self.fault, self.graph_launches, self.kernel_launches = {}, 0, 0, 0
        self.memory, self.idle = math.inf, threading.Event()
        self.idle.set()
        self.library, self._functions = SimpleNamespace(), {}
        for name, (signature, function) in self._without_context().items():
            self._export(name, signature, function, needs_context=False)
        for name, (signature, function) in self._with_context().items():
            self._export(name, signature, function, needs_context=True)

    def api(self, uuid=UUID):
        def compile_ptx(source):
            names = re.findall(r"kernel (?:GROUP_OF\S* )?void (\w+)", source)
            entries = "".join(f".entry {name}()\n" for name in names)
            return f".target sm_80\n.address_size 64\n{entries}{source.encode().hex()}".encode()

        return CudaApi(Context(self.library, uuid), compile_ptx)

    @property
    def depth(self):
        """Of this thread's stack of contexts."""
        return getattr(self._thread, "depth", 0)

    def _export(self, name, signature, function, needs_context):
        def call(*arguments):
            if needs_context and not self.depth:
                return INVALID_CONTEXT
            result = function(*arguments)
            return result if type(result) is int else 0

        typed = CFUNCTYPE(c_int, *map(_TYPES.get, signature))(call)
        exported = _Untyped(ctypes.cast(typed, c_void_p).value)
        exported.kept = typed
        setattr(self.library, name, exported)

    def _new(self, out, value):
        out[0] = handle = next(self._handles)
        self.live[handle] = value

    def _without_context(self):
        def push(count):
            self._thread.depth = self.depth + count

        return {
            "cuInit": ("i", lambda _: None),
            "cuDeviceGetCount": ("n", lambda out: out.__setitem__(0, 2)),
            "cuDeviceGet": ("ni", lambda out, ordinal: out.__setitem__(0, ordinal)),
            "cuDeviceGetUuid_v2": (
                "pi",
                lambda out, it: _host(out, 16).put(range(16), np.arange(16) * it),
            ),
            "cuDevicePrimaryCtxRetain": ("oi", lambda out, _: out.__setitem__(0, 1)),
            "cuCtxPushCurrent_v2": ("p", lambda _: push(1)),
            "cuCtxPopCurrent_v2": ("o", lambda _: push(-1)),
            "cuGetErrorName": (
                "io",
                lambda it, out: out.__setitem__(0, ctypes.cast(_ERRORS[it], c_void_p)),
            ),
        }

    def _with_context(self):
        live, new = self.live, self._new
        destroying = "StreamDestroy_v2 MemFreeHost ModuleUnload LinkDestroy"
        destroying += " EventDestroy_v2 GraphDestroy GraphExecDestroy"
        waiting = "StreamSynchronize EventQuery EventSynchronize"  # all work is done at once
        return {
            **{f"cu{it}": ("p", live.pop) for it in destroying.split()},
            **{f"cu{it}": ("p", live.__getitem__) for it in waiting.split()},
            "cuStreamCreate": ("oi", lambda out, _: new(out, None)),
            "cuMemAlloc_v2": ("op", self._allocate),
            "cuMemFree_v2": ("p", lambda it: self.idle.wait() and live.pop(it)),
            "cuMemAllocHost_v2": ("op", self._pinned),
            "cuMemcpyHtoDAsync_v2": ("pppp", lambda to, at, n, _: self._copy(to, _host(at, n))),
            "cuMemcpyDtoHAsync_v2": ("pppp", lambda to, at, n, _: self._copy(at, _host(to, n), -1)),
            "cuMemsetD8Async": ("pipp", lambda to, it, n, _: self._copy(to, np.full(n, it, "u1"))),
            "cuLinkCreate_v2": ("ippo", lambda *given: new(given[-1], None)),
            "cuLinkAddData_v2": ("pisppipp", lambda it, _, text, *rest: live.update({it: text})),
            "cuLinkComplete": ("poo", self._link),
            "cuModuleLoadData": ("os", self._load),
            "cuModuleGetFunction": ("ops", self._function),
            "cuFuncGetAttribute": ("nip", lambda out, *_: out.__setitem__(0, 1024)),
            "cuEventCreate": ("oi", lambda out, _: new(out, None)),
            "cuEventRecord": ("pp", lambda event, _: self._record(event)),
            "cuEventElapsedTime": ("fpp", lambda out, a, b: out.__setitem__(0, live[b] - live[a])),
            "cuGraphCreate": ("oi", lambda out, _: new(out, [])),
            "cuGraphAddKernelNode": ("opopp", self._add_kernel),
            "cuGraphAddEventRecordNode": ("opopp", self._add_event),
            "cuGraphInstantiateWithFlags": ("opp", lambda out, it, _: new(out, list(live[it]))),
            "cuGraphLaunch": ("pp", self._launch),
        }

    def _allocate(self, out, nbytes):
        used = sum(it.size for it in list(self.live.values()) if isinstance(it, cl.Buffer))
        if used + nbytes > self.memory:
            return OUT_OF_MEMORY
        return self._new(out, cl.Buffer(self._context, 0, nbytes))

    def _pinned(self, out, nbytes):
        memory = np.empty(nbytes, np.uint8)
        out[0], self.live[memory.ctypes.data] = memory.ctypes.data, memory

    def _copy(self, address, host, direction=1):
        handle, at = divmod(address, _SPACING)
        ends = (self.live[handle * _SPACING], host)[::direction]
        cl.enqueue_copy(self._queue, *ends, **{"dst_offset" if direction > 0 else "src_offset": at})

    def _link(self, linker, code, size):
        self.live[linker] = text = ctypes.create_string_buffer(self.live[linker])
        code[0], size[0] = ctypes.addressof(text), len(text)

    def _load(self, out, code):
        source = bytes.fromhex(code.split()[-1].decode()).decode()
        self._new(out, cl.Program(self._context, source).build("-w -cl-kernel-arg-info"))

    def _function(self, out, module, name):
        out[0] = handle = next(self._handles)
        self._functions[handle] = module, name.decode()

    def _record(self, event):
        self.live[event] = time.perf_counter() * 1e3

    def _add(self, out, graph, before, count, action):
        """Only a chain runs in the order given."""
        nodes = self.live[graph]
        if before[: count or 0] != ([len(nodes)] if nodes else []):
            return ILLEGAL_ADDRESS
        nodes.append(action)
        out[0] = len(nodes)
        return 0

    def _add_event(self, out, graph, before, count, event):
        return self._add(out, graph, before, count, lambda: self._record(event))

    def _add_kernel(self, out, graph, before, count, address):
        node = _Node.from_address(address)
        module, name = self._functions[node.function]
        kernel = cl.Kernel(self.live[module], name)
        values = [it[0] for it in node.arguments[: 3 + kernel.num_args]]
        for position, value in enumerate(values[3:]):
            if "*" in kernel.get_arg_info(position, cl.kernel_arg_info.TYPE_NAME):
                kernel.set_arg(position, self.live[value] if value else None)
            else:
                kernel.set_arg(position, struct.pack("I", value))
        sizes = np.multiply(node.groups, node.items).tolist(), list(node.items), values[:3]

        def run():
            self.kernel_launches += 1
            cl.enqueue_nd_range_kernel(self._queue, kernel, *sizes).wait()

        return self._add(out, graph, before, count, run)

    def _launch(self, graph, _stream):
        self.graph_launches += 1
        for action in () if self.fault else self.live[graph]:
            action()
        return self.fault
