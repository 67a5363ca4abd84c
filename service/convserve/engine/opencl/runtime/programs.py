"""A device's built programs: from memory, else from disk, else from source."""

import os
import threading
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

from convserve.engine.backend.disk_cache import DiskCache
from convserve.engine.opencl.runtime.api import Api
from convserve.engine.opencl.runtime.faults import BuildError
from convserve.engine.opencl.runtime.launch import Launch
from convserve.engine.opencl.runtime.sources import program_source
from convserve.errors import DeviceFault

_MOST_BUILDS_AT_ONCE = 8  # each compiler takes about 100 MB
_KEPT_UNUSED = 128  # a search builds dozens of programs that lose


@dataclass
class _Entry:
    turn: threading.Lock = field(default_factory=threading.Lock)
    program: Any = None


class Programs:
    """Safe to use from several threads. It keeps those of live launches, and the latest few."""

    def __init__(self, api: Api, identity: str, binaries: DiskCache) -> None:
        self._api = api
        self._identity = identity
        self._binaries = binaries
        self._entries: WeakValueDictionary[object, _Entry] = WeakValueDictionary()
        self._in_use: WeakKeyDictionary[Launch, _Entry] = WeakKeyDictionary()
        self._latest: dict[object, _Entry] = {}
        self._lock = threading.Lock()  # for those three, and the count
        self.built = 0  # how many were compiled from source

    def prepare(self, launches: Iterable[Launch]) -> None:
        entries = {id(entry := self._entry(it)): (entry, it) for it in launches}
        missing = [launch for entry, launch in entries.values() if entry.program is None]
        if missing:
            threads = min(len(os.sched_getaffinity(0)), _MOST_BUILDS_AT_ONCE)
            with ThreadPoolExecutor(threads, "opencl-build") as pool:
                list(pool.map(self.program, missing))

    def _entry(self, launch: Launch) -> _Entry:
        key = launch.file, frozenset(launch.options.items()), launch.registers
        with self._lock:
            entry = self._in_use[launch] = self._entries.setdefault(key, _Entry())
            self._latest[key] = self._latest.pop(key, entry)
            if len(self._latest) > _KEPT_UNUSED:
                del self._latest[next(iter(self._latest))]
        return entry

    def program(self, launch: Launch) -> Any:
        entry = self._entry(launch)
        with entry.turn:
            if entry.program is None:
                entry.program = self._make(launch)
            return entry.program

    def _make(self, launch: Launch) -> Any:
        source = program_source(launch.file, launch.options)
        key = self._identity, launch.registers, source
        if binary := self._binaries.load(key):
            with suppress(BuildError):  # a driver that changed without changing its version
                return self._api.load(binary, launch.registers)
        try:
            program, binary = self._api.build(source, launch.registers)
        except BuildError as error:
            raise DeviceFault(f"{launch.file}.cl did not build: {error}") from error
        with self._lock:
            self.built += 1
        if binary:
            self._binaries.store(key, binary)
        return program
