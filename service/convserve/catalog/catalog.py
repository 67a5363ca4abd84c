"""Names, the versions that they stand for, and the leases that keep a version alive."""

import asyncio
import logging
from collections.abc import Callable
from dataclasses import dataclass
from weakref import WeakValueDictionary

from convserve.catalog.budget import MemoryBudget
from convserve.catalog.store import SUFFIX, Record, Stamp, Store
from convserve.errors import (
    DataLoss,
    Error,
    FailedPrecondition,
    InvalidArgument,
    NotFound,
    ResourceExhausted,
    error_for,
    shown,
)
from convserve.model.description import describe
from convserve.model.options import LayerOptions, checked_layer_name
from convserve.model.pipeline import Pipeline

log = logging.getLogger(__name__)


@dataclass(eq=False)
class Version:
    """One content under one name. `with version:` leases it."""

    name: str
    digest: str
    pipeline: Pipeline
    options: LayerOptions
    weight_bytes: int
    _retire: Callable[["Version"], None]
    _leases: int = 1  # the catalog's own, for as long as the name stands for this version

    def __enter__(self) -> "Version":
        self.acquire()
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    @property
    def retired(self) -> bool:
        return not self._leases

    def acquire(self) -> None:
        self._leases += 1

    def release(self) -> None:
        self._leases -= 1
        if not self._leases:
            self._retire(self)


class _OverLimit(FailedPrecondition):
    """A stored layer is larger than this server allows."""


@dataclass(frozen=True, kw_only=True)
class Rules:
    max_layers: int
    check: Callable[[Pipeline, int], None]  # given the weights' bytes, raises if over a limit


class Catalog:
    """Follows the store's folder. It belongs to the event loop; files are handled in threads.

    Lease a version before the next `await`, or it may be retired.
    """

    def __init__(
        self,
        store: Store,
        budget: MemoryBudget,
        rules: Rules,
        on_added: Callable[[Version], None],
        on_retired: Callable[[Version], None],
    ) -> None:
        self._on_added, self._on_retired = on_added, on_retired
        self.damaged: dict[str, Error] = {}  # why each of these files is not served
        self._store = store
        self._budget = budget
        self._rules = rules
        self._current: dict[str, Version] = {}
        self._settled: dict[str, Stamp] = {}  # files that are loaded, or whose content is bad
        self._arriving: set[str] = set()
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    def __len__(self) -> int:
        return len(self._current)

    def __contains__(self, name: str) -> bool:
        return name in self._current

    def versions(self) -> list[Version]:
        """In order of name."""
        return [self._current[name] for name in sorted(self._current)]

    async def find(self, name: str, digest: str = "") -> Version:
        """The current version, which must be `digest` if that is given."""
        version = self._current.get(name)
        if version is not None and digest in ("", version.digest):
            return version
        await asyncio.shield(self._refresh(checked_layer_name(name)))  # a replica may have it
        version = self._current.get(name)
        if version is None:
            problem = self.damaged.get(name) or _not_found(name)
            raise error_for(problem.code, problem.message, retryable=problem.retryable)
        if digest not in ("", version.digest):
            raise FailedPrecondition(
                f"version is {shown(digest)}; layer {shown(name)} is at {version.digest}."
            )
        return version

    async def register(
        self, name: str, pipeline: Pipeline, options: LayerOptions, replace: bool
    ) -> Version:
        # Shielded, as a thread that is writing cannot be called back.
        return await asyncio.shield(self._write(name, pipeline, options, replace))

    async def delete(self, name: str) -> None:
        await asyncio.shield(self._delete(checked_layer_name(name)))

    async def rescan(self) -> None:
        """Catches up with files that others have added, replaced or removed."""
        stamps = await asyncio.to_thread(self._store.scan)
        for name in sorted(stamps.keys() | self._current.keys() | self.damaged.keys()):
            if name in stamps and stamps[name] == self._settled.get(name):
                continue
            try:
                await self._refresh(checked_layer_name(name))
            except InvalidArgument as error:
                self._withdraw(name)
                if name in stamps:
                    self._settled[name] = stamps[name]
                    self._report(name, error)

    def _turn(self, name: str) -> asyncio.Lock:
        return self._turns.setdefault(name, asyncio.Lock())

    async def _write(
        self, name: str, pipeline: Pipeline, options: LayerOptions, replace: bool
    ) -> Version:
        _, arrays = await asyncio.to_thread(describe, pipeline)
        nbytes = sum(array.nbytes for array in arrays.values())
        self._rules.check(pipeline, nbytes)
        async with self._turn(name):
            return await self._take_in(
                name, nbytes, lambda: self._store.write(name, pipeline, options, replace)
            )

    async def _delete(self, name: str) -> None:
        async with self._turn(name):
            existed = await asyncio.to_thread(self._store.delete, name)
            self._withdraw(name)
            if not existed:
                raise _not_found(name)

    async def _refresh(self, name: str) -> None:
        async with self._turn(name):
            try:
                stamp = await asyncio.to_thread(self._store.stamp, name)
                if stamp is None:
                    self._withdraw(name)
                elif stamp != self._settled.get(name):
                    await self._load(name, stamp)
            except Error as error:
                if not isinstance(error, DataLoss | _OverLimit):
                    self._settled.pop(name, None)
                self._report(name, error)

    async def _load(self, name: str, stamp: Stamp) -> None:
        """Only bad content is given up on. After any other failure the file is read again."""

        def read() -> Record:
            record = self._store.read(name)
            try:
                self._rules.check(record.pipeline, record.weight_bytes)
            except ResourceExhausted as error:
                raise _OverLimit(f"store file {record.path.name}: {error}") from None
            return record

        try:
            await self._take_in(name, stamp.size, read)
        except (DataLoss, _OverLimit):
            self._settled[name] = stamp
            raise

    async def _take_in(self, name: str, nbytes: int, transfer: Callable[[], Record]) -> Version:
        """Holds a place, and memory for the weights and the file's bytes, around a transfer."""
        taken = len(self._current) + len(self._arriving)
        if name not in self._current and taken >= self._rules.max_layers:
            raise ResourceExhausted(f"there are {taken} layers, all that --max-layers allows.")
        spare = 2 * nbytes
        self._budget.reserve(spare)
        if name not in self._current:
            self._arriving.add(name)
        try:
            record = await asyncio.to_thread(transfer)
            if name not in self._current or self._current[name].digest != record.digest:
                spare -= record.weight_bytes
                self._install(name, record)
        finally:
            self._budget.release(spare)
            self._arriving.discard(name)
        self._settled[name] = record.stamp
        self.damaged.pop(name, None)
        return self._current[name]

    def _install(self, name: str, record: Record) -> None:
        old = self._current.get(name)
        version = self._current[name] = Version(
            name, record.digest, record.pipeline, record.options, record.weight_bytes, self._retire
        )
        self._budget.pinned += record.weight_bytes
        if old is not None:
            old.release()
        log.info("layer_added", extra={"layer": name, "version": record.digest})
        self._on_added(version)

    def _withdraw(self, name: str) -> None:
        self._settled.pop(name, None)
        self.damaged.pop(name, None)
        if (version := self._current.pop(name, None)) is not None:
            log.info("layer_removed", extra={"layer": name, "version": version.digest})
            version.release()

    def _report(self, name: str, error: Error) -> None:
        """An earlier version stays in service: the file may be half-way through a copy."""
        if name not in self.damaged or self.damaged[name].code != error.code:
            event = "store_file_damaged" if isinstance(error, DataLoss) else "store_file_refused"
            log.error(event, extra={"file": name + SUFFIX, "cause": error.message})
        # A fresh error, since a traceback would keep the file's bytes alive.
        self.damaged[name] = error_for(error.code, error.message, retryable=error.retryable)

    def _retire(self, version: Version) -> None:
        self._on_retired(version)
        self._budget.pinned -= version.weight_bytes
        self._budget.release(version.weight_bytes)


def _not_found(name: str) -> NotFound:
    return NotFound(f"there is no layer named {shown(name)}.")
