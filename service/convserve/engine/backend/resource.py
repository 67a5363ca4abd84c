"""Packed weights on a device, one copy however many plans and workers use them."""

import threading
import weakref
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from convserve.checks import Array


class Budget(Protocol):
    """Whoever accounts for the memory that the engine takes."""

    def reserve(self, nbytes: int) -> None:
        """Called before allocating. Raises ResourceExhausted to refuse."""

    def release(self, nbytes: int) -> None:
        """Called from any thread, finalisers included, so it must not wait for a lock."""


class Unlimited:
    def reserve(self, nbytes: int) -> None:
        pass

    def release(self, nbytes: int) -> None:
        pass


class Borrowed(NamedTuple):
    """One of the layer's own arrays, which a device in host memory reads where it lies."""

    array: Array


Packed = Array | Borrowed


def in_place(array: Array) -> Packed:
    """Borrowed if it is a layer's own, frozen array, and not one that was made for packing."""
    return array if array.flags.writeable else Borrowed(array)


@dataclass(frozen=True, eq=False)
class Resource:
    """Immutable, and freed with the last Plan that holds it."""

    buffers: tuple[Any, ...]  # the device's own kind, one for each packed array
    nbytes: int


class Resources:
    """A device's live Resources."""

    def __init__(self, upload: Callable[[Array], Any], budget: Budget) -> None:
        self._upload = upload
        self._budget = budget
        self._live: weakref.WeakValueDictionary[Hashable, Resource] = weakref.WeakValueDictionary()
        self._packing: weakref.WeakValueDictionary[Hashable, threading.Lock]
        self._packing = weakref.WeakValueDictionary()
        self._lock = threading.Lock()
        self.times_packed = 0

    def obtain(
        self, key: Hashable, estimate: int, pack: Callable[[], Sequence[Packed]]
    ) -> Resource:
        with self._lock:
            turn = self._packing.setdefault(key, threading.Lock())
        with turn:
            resource = self._live.get(key)
            if resource is None:
                resource = self._create(estimate, pack)
                with self._lock:
                    self._live[key] = resource
                    self.times_packed += 1
            return resource

    def _create(self, reserved: int, pack: Callable[[], Sequence[Packed]]) -> Resource:
        self._budget.reserve(reserved)
        try:
            arrays = pack()
            nbytes = sum(array.nbytes for array in arrays if not isinstance(array, Borrowed))
            if nbytes > reserved:
                self._budget.reserve(nbytes - reserved)
            else:
                self._budget.release(reserved - nbytes)
            reserved = nbytes
            buffers = (it.array if isinstance(it, Borrowed) else self._upload(it) for it in arrays)
            resource = Resource(tuple(buffers), nbytes)
        except BaseException:
            self._budget.release(reserved)
            raise
        weakref.finalize(resource, self._budget.release, nbytes)
        return resource

    def __len__(self) -> int:
        return len(self._live)

    @property
    def nbytes(self) -> int:
        with self._lock:
            return sum(resource.nbytes for resource in self._live.values())
