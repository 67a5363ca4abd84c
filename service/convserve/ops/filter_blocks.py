"""A filter over a signal that arrives in blocks."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from convserve import checks
from convserve.checks import Array, Pair, Shape
from convserve.errors import invalid

_FEWEST = 5  # rows in a call, since fewer could be taken for a picture's planes


def in_blocks(
    run: Callable[[Array], Any], blocks: Iterable[ArrayLike], reach: Callable[[Shape], Pair]
) -> Iterator[Array]:
    """Each call repeats the end of the one before, and only results with whole windows are kept.

    So the border is used at the signal's two ends alone. `reach` gives a window's samples before
    and after its own.
    """
    held: Array | None = None
    done = 0  # of the held samples, those whose results have been given
    for given in blocks:
        block = checks.numbers("a block", given)
        if held is None:
            held, (before, after) = np.atleast_1d(block)[:0], reach(block.shape)
            overlap = max(before + after + 1, _FEWEST)  # enough for a mirror at either end
        if (block.ndim, block.shape[1:], block.dtype) != (held.ndim, held.shape[1:], held.dtype):
            expected = f"{held.dtype}{['any', *held.shape[1:]]}".replace("'", "")
            raise invalid("a block", f"{block.dtype}{list(block.shape)}", expected)
        held = np.concatenate([held, block])
        if len(held) > overlap:
            yield run(held)[done : len(held) - after]
            held, done = held[-overlap:], overlap - after
    if held is not None and done < len(held):
        yield run(held)[done:]
