"""Names, the versions that they stand for, and the leases that keep a version alive."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Protocol
from weakref import WeakValueDictionary

from convserve.catalog.budget import MemoryBudget
from convserve.catalog.files import Stamp
from convserve.catalog.history import Stored
from convserve.catalog.store import SUFFIX, Record, Store
from convserve.catalog.version import SHORT_DIGITS, Version, names_version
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
from convserve.shielding import shield

log = logging.getLogger(__name__)

_UNPACKED = "a server reads only the files that `convserve pack` or `convserve register` writes."


class _OverLimit(FailedPrecondition):
    """A stored layer is larger than this server allows."""


@dataclass(frozen=True, kw_only=True)
class Rules:
    max_layers: int
    check: Callable[[Pipeline, int], None]  # given the weights' bytes, raises if over a limit


class Listener(Protocol):
    async def replacing(self, old: Version, new: Version) -> None:
        """`old` takes calls until this returns."""

    def added(self, layer: Version) -> None: ...

    def retired(self, layer: Version) -> None: ...


class Catalog:
    """Follows the store's folder. It belongs to the event loop; files are handled in threads.

    Lease a version before the next `await`, or it may be retired.
    """

    def __init__(
        self,
        store: Store,
        budget: MemoryBudget,
        rules: Rules,
        listener: Listener,
    ) -> None:
        self._listener = listener
        self._unpacked: set[str] = set()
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
        """In order of name. For any thread."""
        return [version for _, version in sorted(self._current.copy().items())]

    async def find(self, name: str, digest: str = "") -> Version:
        """The current version, which must be `digest` if that is given."""
        version = self._current.get(name)
        if version is not None and (not digest or names_version(digest, version.digest)):
            return version
        await shield(self._refresh(checked_layer_name(name)))  # a replica may have it
        version = self._current.get(name)
        if version is None:
            problem = self.damaged.get(name) or self._not_found(name)
            raise error_for(problem.code, problem.message, retryable=problem.retryable)
        if digest and not names_version(digest, version.digest):
            raise FailedPrecondition(
                f"version is {shown(digest)}; layer {shown(name)} is at {version.digest}."
            )
        return version

    async def register(
        self, name: str, pipeline: Pipeline, options: LayerOptions, replace: bool
    ) -> Version:
        # Shielded, as a thread that is writing cannot be called back.
        return await shield(self._write(name, pipeline, options, replace))

    async def history(self, name: str) -> list[Stored]:
        """The versions on disk, the latest to be registered first."""
        if found := await asyncio.to_thread(self._store.versions, checked_layer_name(name)):
            return found
        raise self._not_found(name)

    async def roll_back(self, name: str, digest: str) -> Version:
        """To the version before the current one, unless `digest` names another."""
        return await shield(self._roll_back(checked_layer_name(name), digest))

    async def delete(self, name: str) -> None:
        await shield(self._delete(checked_layer_name(name)))

    async def rescan(self) -> None:
        """Catches up with files that others have added, replaced or removed."""
        stamps = await asyncio.to_thread(self._store.scan)
        unpacked = await asyncio.to_thread(self._store.unpacked_models)
        for file in sorted(unpacked - self._unpacked):
            log.warning("store_file_ignored", extra={"file": file, "cause": _UNPACKED})
        self._unpacked = unpacked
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

    async def _roll_back(self, name: str, digest: str) -> Version:
        async with self._turn(name):
            target = _chosen(name, await self.history(name), digest)
            if not target.current:
                write = partial(self._store.roll_back, name, target.digest, self._rules.check)
                return await self._take_in(name, target.nbytes, write)
        return await self.find(name, target.digest)

    async def _delete(self, name: str) -> None:
        async with self._turn(name):
            existed = await asyncio.to_thread(self._store.delete, name)
            self._withdraw(name)
            if not existed:
                raise self._not_found(name)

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

        old = self._current.get(name)
        try:
            new = await self._take_in(name, stamp.size, read)
        except (DataLoss, _OverLimit):
            self._settled[name] = stamp
            raise
        if old is not None and old is not new:
            with suppress(Error):  # the folder may be read-only
                keep = self._store.keep
                await asyncio.to_thread(keep, name, old.pipeline, old.options, old.digest)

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
            old = self._current.get(name)
            same = (
                old
                and old.digest == record.digest
                and old.pipeline.metadata == record.pipeline.metadata
            )
            if not same:
                spare -= record.weight_bytes
                await self._install(name, record)
        finally:
            self._budget.release(spare)
            self._arriving.discard(name)
        self._settled[name] = record.stamp
        self.damaged.pop(name, None)
        return self._current[name]

    async def _install(self, name: str, record: Record) -> None:
        old = self._current.get(name)
        version = Version(
            name, record.digest, record.pipeline, record.options, record.weight_bytes, self._retire
        )
        self._budget.pinned += record.weight_bytes
        try:
            if old is not None:
                await self._listener.replacing(old, version)
        finally:  # it is on disk, so it goes into service whatever happened
            self._current[name] = version
            self._listener.added(version)
            if old is not None:
                old.release()
        log.info("layer_added", extra={"layer": name, "version": record.digest})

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
        self._listener.retired(version)
        self._budget.pinned -= version.weight_bytes
        self._budget.release(version.weight_bytes)

    def _not_found(self, name: str) -> NotFound:
        files = [it for it in self._unpacked if it.rpartition(".")[0] == name]
        hint = f" The data folder has {shown(files[0])}, but {_UNPACKED}" if files else ""
        return NotFound(f"there is no layer named {shown(name)}.{hint}")


def _chosen(name: str, versions: list[Stored], digest: str) -> Stored:
    if digest:
        fitting = [it for it in versions if names_version(digest, it.digest)]
    else:
        current = next((place for place, it in enumerate(versions) if it.current), -1)
        fitting = versions[current + 1 :]
    if fitting:
        return fitting[0]
    wanted = f"version {shown(digest)}" if digest else "version before the current one"
    kept = ", ".join(it.digest[:SHORT_DIGITS] for it in versions)
    raise NotFound(f"layer {shown(name)} has no {wanted}; it has {kept}.")
