"""From a caller's arrays to a leased handle, for the server and for `prepare` alike."""

import itertools
import math
import threading
from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from typing import Any, Generic, NamedTuple

import numpy as np

from convserve.checks import Shape
from convserve.engine.lower.signature import Signature
from convserve.engine.run.call import Call, make_call
from convserve.engine.run.handle import H, Lease
from convserve.model.pipeline import Pipeline

_MOST_REMEMBERED = 1024


class Repeat(NamedTuple):
    """How a transport recognises a call that it has seen."""

    description: Hashable  # all of the call but its arrays' values
    note: Any = None  # what the transport has worked out from that, for `recall` to give back


class _Remembered(NamedTuple, Generic[H]):
    handle: H
    # If the call was one array, which the Plan takes as it lies: its shape there, and the rest.
    direct: tuple[Shape, Call] | None
    note: Any


class Resolver(Generic[H]):
    """The handles in use, and the one cache of calls that have been seen before.

    Checking a call takes as long as a small layer, so a repeated one is checked once.
    One thread at a time resolves; any thread may list and evict.
    """

    def __init__(self, capacity: int, most: float = math.inf) -> None:
        """`capacity` bounds the handles' sizes together, and `most` their number."""
        self.evictions = 0
        self._capacity, self._most = capacity, most
        self._handles: dict[Hashable, dict[tuple[Signature, str | None], H]] = {}  # by owner
        self._sizes: Counter[Hashable] = Counter()
        self._remembered: dict[Hashable, _Remembered[H]] = {}
        self._clock = itertools.count(1)
        self._lock = threading.Lock()

    def recall(self, description: Hashable) -> Any:
        """The note of an earlier call with this description, or None."""
        known = self._remembered.get(description)
        return None if known is None else known.note

    def resolve(
        self,
        owner: Hashable,
        pipeline: Pipeline,
        inputs: Any,
        options: Mapping[str, Any],
        algorithm: str | None,
        repeat: Repeat | None = None,
    ) -> Lease[H] | Call:
        """Only the checked Call if its signature is new: `add` a handle for it, and lease that.

        `options` are those of `make_call`.
        """
        known = self._remembered.get(repeat.description) if repeat else None
        if known and known.direct and known.handle.owner is owner and _lies_ready(inputs):
            handle = known.handle
            handle.last_use = next(self._clock)
            shape, rest = known.direct
            arrays = [inputs.reshape(shape) if rest.mappings else inputs, *rest.arrays]
            return Lease(handle, Call(rest.signature, arrays, rest.mappings, rest.selection))
        call = make_call(pipeline, inputs, **options)
        found = self.get(owner, call.signature, algorithm)
        if found is None:
            return call
        if repeat:
            first, *others = call.arrays
            in_place = _lies_ready(inputs) and np.may_share_memory(first, inputs)
            plain = in_place and not call.signature.call_weights
            direct = (first.shape, replace(call, arrays=others)) if plain else None
            self._remember(repeat.description, _Remembered(found, direct, repeat.note))
        return Lease(found, call)

    def get(self, owner: Hashable, signature: Signature, algorithm: str | None) -> H | None:
        handle = self._handles.get(owner, {}).get((signature, algorithm))
        if handle is not None:
            handle.last_use = next(self._clock)
        return handle

    def add(self, handle: H) -> H:
        """Returns the handle that is kept, which is an earlier one if there is one."""
        with self._lock:
            owned = self._handles.setdefault(handle.owner, {})
            kept = owned.setdefault((handle.signature, handle.algorithm), handle)
            kept.last_use = next(self._clock)
            if kept is handle:
                self._sizes[handle.owner] += handle.size
                while self._is_overfull() and self._evict_for(handle):
                    pass
            return kept

    def entries(self, owner: Hashable | None = None) -> list[H]:
        """The most recently used first."""
        with self._lock:
            return sorted(self._of(owner), key=lambda it: -it.last_use)

    def evict(self, evictable: Callable[[H], bool]) -> bool:
        """Drops the least recently used such handle that has no lease, if there is one."""
        with self._lock:
            return self._evict([it for it in self._of(None) if not it.leases and evictable(it)])

    def forget(self, owner: Hashable) -> None:
        with self._lock:
            self._handles.pop(owner, None)
            del self._sizes[owner]
            self._forget_calls(lambda handle: handle.owner is owner)

    def _of(self, owner: Hashable | None) -> list[H]:
        owners = self._handles.values() if owner is None else [self._handles.get(owner, {})]
        return [handle for owned in owners for handle in owned.values()]

    def _is_overfull(self) -> bool:
        count = sum(map(len, self._handles.values()))
        return count > self._most or self._sizes.total() > self._capacity

    def _evict_for(self, new: H) -> bool:
        """From the owner with the most handles, so that its flood of shapes spares the others'."""
        most = max(map(len, self._handles.values()))
        largest = (owned for owned in self._handles.values() if len(owned) == most)
        return self._evict([it for owned in largest for it in owned.values() if it is not new])

    def _evict(self, candidates: list[H]) -> bool:
        """A call in flight holds its own handle, so this takes no Plan from under one."""
        if not candidates:
            return False
        coldest = min(candidates, key=lambda it: it.last_use)
        del self._handles[coldest.owner][coldest.signature, coldest.algorithm]
        self._sizes[coldest.owner] -= coldest.size
        self._forget_calls(lambda handle: handle is coldest)
        self.evictions += 1
        return True

    def _remember(self, description: Hashable, call: _Remembered[H]) -> None:
        handle = call.handle
        with self._lock:
            if len(self._remembered) >= _MOST_REMEMBERED:
                self._remembered.clear()
            if self.get(handle.owner, handle.signature, handle.algorithm) is handle:
                self._remembered[description] = call

    def _forget_calls(self, stale: Callable[[H], bool]) -> None:
        for key in [key for key, it in self._remembered.items() if stale(it.handle)]:
            del self._remembered[key]


def _lies_ready(inputs: Any) -> bool:
    return type(inputs) is np.ndarray and (flags := inputs.flags).c_contiguous and flags.aligned
