"""Arrays that are known before any call."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

from convserve.checks import Array
from convserve.ir.quantisation import IntegerFilters


@dataclass(frozen=True)
class Constants:
    """A problem's weights before packing. `load` is called only if no Resource has them."""

    key: Hashable  # equal for equal content
    nbytes: int
    load: Callable[[], Sequence[Array]]
    integers: Callable[[], IntegerFilters] | None = None  # if they are filters stored as int8

    @classmethod
    def of(cls, key: Hashable, *arrays: Array) -> "Constants":
        return cls(key, sum(array.nbytes for array in arrays), lambda: arrays)
