"""A device's built programs: from memory, else from disk, else from source."""

import os
import threading
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from typing import cast
from weakref import WeakKeyDictionary, WeakValueDictionary

import pyopencl as cl
from pyopencl import _cl  # cl.Program adds pyopencl's include path, environment and warnings

from convserve.engine.backend.disk_cache import DiskCache
from convserve.engine.opencl.runtime import ptx
from convserve.engine.opencl.runtime.launch import Launch
from convserve.engine.opencl.runtime.sources import program_source
from convserve.errors import DeviceFault

# Nothing that assumes finite values or reorders sums: the accuracy contract rules those out.
# No warnings, since some compilers print them on the process's own stderr.
_FLAGS = b"-cl-std=CL1.2 -w"
_LONGEST_LOG = 4000
_MOST_BUILDS_AT_ONCE = 8  # each compiler takes about 100 MB
_KEPT_UNUSED = 128  # a search builds dozens of programs that lose


class _BuildError(DeviceFault):
    """With the compiler's log."""


@dataclass
class _Entry:
    turn: threading.Lock = field(default_factory=threading.Lock)
    program: _cl._Program | None = None


class Programs:
    """Safe to use from several threads. It keeps those of live launches, and the latest few.

    NVIDIA's driver holds up a context's launches while it compiles for it, some 70 ms a program.
    With a `build_context` that happens there, and the driver's own cache serves this context.
    """

    def __init__(
        self,
        context: cl.Context,
        identity: str,
        binaries: DiskCache,
        build_context: cl.Context | None,
    ) -> None:
        self._context, self._build_context = context, build_context
        self._device = context.devices[0]
        self._identity = identity
        self._binaries = binaries
        self._entries: WeakValueDictionary[object, _Entry] = WeakValueDictionary()
        self._in_use: WeakKeyDictionary[Launch, _Entry] = WeakKeyDictionary()
        self._latest: dict[object, _Entry] = {}
        self._lock = threading.Lock()  # for those three, and the count
        # Releasing a program holds the GIL, so it must not have to wait for another's build.
        self._build_context_turn = threading.Lock()
        self.built = 0  # how many were compiled from source

    def prepare(self, launches: Iterable[Launch]) -> None:
        entries = {id(entry := self._entry(it)): (entry, it) for it in launches}
        missing = [launch for entry, launch in entries.values() if entry.program is None]
        if missing:
            threads = min(len(os.sched_getaffinity(0)), _MOST_BUILDS_AT_ONCE)
            with ThreadPoolExecutor(1 if self._build_context else threads, "opencl-build") as pool:
                list(pool.map(self._program, missing))

    def kernel(self, launch: Launch) -> cl.Kernel:
        """A new kernel object, to hold this launch's arguments."""
        return cl.Kernel(self._program(launch), launch.kernel)

    def builds_for_sm_90a(self) -> bool:
        try:
            self._compile(self._context, ptx.PROBE, _FLAGS)
        except (cl.Error, DeviceFault):
            return False
        return True

    def _entry(self, launch: Launch) -> _Entry:
        key = launch.file, frozenset(launch.options.items()), launch.registers
        with self._lock:
            entry = self._in_use[launch] = self._entries.setdefault(key, _Entry())
            self._latest[key] = self._latest.pop(key, entry)
            if len(self._latest) > _KEPT_UNUSED:
                del self._latest[next(iter(self._latest))]
        return entry

    def _flags(self, launch: Launch) -> bytes:
        capped = launch.registers and "cl_nv_compiler_options" in self._device.extensions
        return _FLAGS + (b" -cl-nv-maxrregcount=%d" % launch.registers if capped else b"")

    def _program(self, launch: Launch) -> _cl._Program:
        entry = self._entry(launch)
        with entry.turn:
            if entry.program is None:
                entry.program = self._make(launch)
            return entry.program

    def _make(self, launch: Launch) -> _cl._Program:
        if self._build_context is None:
            return self._obtain(self._context, launch)
        with self._build_context_turn:
            binary = _binary_of(self._obtain(self._build_context, launch))
        return self._load(self._context, binary, self._flags(launch))

    def _obtain(self, context: cl.Context, launch: Launch) -> _cl._Program:
        source, flags = program_source(launch.file, launch.options), self._flags(launch)
        key = self._identity, flags, source
        if binary := self._binaries.load(key):
            with suppress(
                cl.Error, _BuildError
            ):  # a driver that changed without changing its version
                return self._load(context, binary, flags)
        try:
            program = self._compile(context, source, flags)
        except _BuildError as error:
            raise DeviceFault(f"{launch.file}.cl did not build: {error}") from error
        with self._lock:
            self.built += 1
        if binary := _binary_of(program):
            self._binaries.store(key, binary)
        return program

    def _compile(self, context: cl.Context, source: str, flags: bytes) -> _cl._Program:
        program = self._built(_cl._Program(context, source), flags)
        if ptx.SM_90A in source:
            return self._load(context, ptx.for_sm_90a(_binary_of(program)), flags)
        return program

    def _load(self, context: cl.Context, binary: bytes, flags: bytes) -> _cl._Program:
        return self._built(_cl._Program(context, [self._device], [binary]), flags)

    def _built(self, program: _cl._Program, flags: bytes) -> _cl._Program:
        try:
            program._build(flags, [self._device])
        except cl.Error as error:
            log = str(program.get_build_info(self._device, cl.program_build_info.LOG))
            raise _BuildError(f"{error}\n{log[:_LONGEST_LOG]}") from error
        return program


def _binary_of(program: _cl._Program) -> bytes:
    (binary,) = cast(list[bytes], program.get_info(cl.program_info.BINARIES))
    return binary
