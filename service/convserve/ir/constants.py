"""Arrays that are known before any call."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

from convserve.checks import Array


@dataclass(frozen=True)
class Constants:
    """A problem's weights before packing. `load` is called only if no Resource has them."""

    key: Hashable  # equal for equal content
    nbytes: int
    load: Callable[[], Sequence[Array]]

    @classmethod
    def of(cls, key: Hashable, *arrays: Array) -> "Constants":
        return cls(key, sum(array.nbytes for array in arrays), lambda: arrays)
