"""A device's built programs: from memory, else from disk, else from source."""

import hashlib
import os
import threading
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import cast

import pyopencl as cl
from pyopencl import _cl  # cl.Program adds pyopencl's include path, environment and warnings

from convserve.engine.opencl.binaries import BinaryCache
from convserve.engine.opencl.launch import Launch
from convserve.engine.opencl.sources import program_source
from convserve.errors import DeviceFault

# Nothing that assumes finite values or reorders sums: the accuracy contract rules those out.
# No warnings, since some compilers print them on the process's own stderr.
_FLAGS = b"-cl-std=CL1.2 -w"
_LONGEST_LOG = 4000
_MOST_BUILDS_AT_ONCE = 8  # each compiler takes about 100 MB


@dataclass
class _Entry:
    turn: threading.Lock = field(default_factory=threading.Lock)
    program: _cl._Program | None = None


class Programs:
    """Safe to use from several threads. A build holds up only those who need that program."""

    def __init__(self, context: cl.Context, identity: str, binaries: BinaryCache) -> None:
        self._context = context
        self._device = context.devices[0]
        self._identity = identity
        self._binaries = binaries
        self._entries: dict[object, _Entry] = {}
        self.built: list[str] = []  # the file of each program that was compiled from source

    def prepare(self, launches: Iterable[Launch]) -> None:
        entries = {id(entry := self._entry(it)): (entry, it) for it in launches}
        missing = [launch for entry, launch in entries.values() if entry.program is None]
        if missing:
            threads = min(len(os.sched_getaffinity(0)), _MOST_BUILDS_AT_ONCE)
            with ThreadPoolExecutor(threads, "opencl-build") as pool:
                list(pool.map(self._program, missing))

    def kernel(self, launch: Launch) -> cl.Kernel:
        """A new kernel object, to hold this launch's arguments."""
        return cl.Kernel(self._program(launch), launch.kernel)

    def _entry(self, launch: Launch) -> _Entry:
        key = launch.file, frozenset(launch.options.items()), launch.registers
        return self._entries.setdefault(key, _Entry())

    def _flags(self, launch: Launch) -> bytes:
        capped = launch.registers and "cl_nv_compiler_options" in self._device.extensions
        return _FLAGS + (b" -cl-nv-maxrregcount=%d" % launch.registers if capped else b"")

    def _program(self, launch: Launch) -> _cl._Program:
        entry = self._entry(launch)
        with entry.turn:
            if entry.program is None:
                source, flags = program_source(launch.file, launch.options), self._flags(launch)
                key = hashlib.sha256(f"{self._identity}{flags!r}{source}".encode()).hexdigest()
                entry.program = self._load(key, flags) or self._build(
                    key, launch.file, source, flags
                )
            return entry.program

    def _load(self, key: str, flags: bytes) -> _cl._Program | None:
        binary = self._binaries.load(key)
        if binary is None:
            return None
        try:
            program = _cl._Program(self._context, [self._device], [binary])
            program._build(flags, [self._device])
        except cl.Error:  # a driver that changed without changing its version
            return None
        return program

    def _build(self, key: str, file: str, source: str, flags: bytes) -> _cl._Program:
        program = _cl._Program(self._context, source)
        try:
            program._build(flags, [self._device])
        except cl.Error as error:
            log = str(program.get_build_info(self._device, cl.program_build_info.LOG))
            raise DeviceFault(f"{file}.cl did not build: {error}\n{log[:_LONGEST_LOG]}") from error
        self.built.append(file)
        (binary,) = cast(list[bytes], program.get_info(cl.program_info.BINARIES))
        self._binaries.store(key, binary)
        return program
