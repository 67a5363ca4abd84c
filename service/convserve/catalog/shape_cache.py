"""The bounded cache of what has been planned."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

T = TypeVar("T")


class ShapeCache(Generic[T]):
    """The least recently used entry goes first. Safe to use from any thread.

    A call in flight holds its own entry, so eviction never takes a Plan from under it.
    """

    def __init__(self, capacity: int) -> None:
        self.evictions = 0
        self._capacity = capacity
        self._entries: OrderedDict[tuple[Hashable, Hashable], T] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, owner: Hashable, key: Hashable) -> T | None:
        with self._lock:
            entry = self._entries.get((owner, key))
            if entry is not None:
                self._entries.move_to_end((owner, key))
            return entry

    def add(self, owner: Hashable, key: Hashable, entry: T) -> T:
        """Returns the entry that is kept, which is an earlier one if there is one."""
        with self._lock:
            entry = self._entries.setdefault((owner, key), entry)
            if len(self._entries) > self._capacity:
                self._entries.popitem(last=False)
                self.evictions += 1
            return entry

    def entries(self, owner: Hashable | None = None) -> list[T]:
        """The most recently used first."""
        with self._lock:
            return [it for key, it in reversed(self._entries.items()) if owner in (None, key[0])]

    def evict(self, evictable: Callable[[T], bool]) -> bool:
        """Drops the coldest such entry, if there is one."""
        with self._lock:
            coldest = next((key for key, it in self._entries.items() if evictable(it)), None)
            if coldest is None:
                return False
            del self._entries[coldest]
            self.evictions += 1
            return True

    def forget(self, owner: Hashable) -> None:
        with self._lock:
            for key in [key for key in self._entries if key[0] is owner]:
                del self._entries[key]
