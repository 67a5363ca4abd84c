"""The constants of the problems on codes, as both back ends' kernels read them."""

from collections.abc import Sequence

import numpy as np

from convserve.checks import Array
from convserve.ir.problems.quantised import Coding, Scaling


def pack_coding(constants: Sequence[Array]) -> Array:
    """The `Coding` struct."""
    return np.concatenate([it.view(np.uint8) for it in constants[-3:]])


def pack_scaling(
    constants: Sequence[Array], centre: int | None, groups: int, block: int
) -> list[Array]:
    """A convolution's starts, multipliers, offsets, weight zero points and Coding.

    Each group's channels are padded to whole blocks. The kernel takes `centre` off each input, and
    the starts make up the rest of the zero point; None if it takes off the zero point itself.
    """
    scaling, zero = Scaling(*constants[:5]), int(Coding(*constants[5:]).zeros[0])
    filters = scaling.weight.reshape(len(scaling.weight), -1)
    totals = filters.sum(1, np.int64) - scaling.weight_zero.astype(np.int64) * filters.shape[1]
    # A start may wrap, as the sums then do.
    starts = (scaling.bias - (0 if centre is None else zero - centre) * totals).astype(np.int32)
    each = starts, scaling.multiplier, scaling.offset, scaling.weight_zero.astype(np.int32)
    return [*(_in_blocks(it, groups, block) for it in each), pack_coding(constants)]


def edge_terms(constants: Sequence[Array], centre: int, groups: int, block: int) -> Array:
    """What the padding adds to the starts: inside the image, then along each edge from the top
    clockwise, where one row or column of the taps lies over it.
    """
    weight = Scaling(*constants[:5]).centred_weight.sum(1, np.int64)
    lines = weight[:, :0, 0], weight[:, 0], weight[:, :, -1], weight[:, -1], weight[:, :, 0]
    padding = int(Coding(*constants[5:]).zeros[0]) - centre
    return np.array([_in_blocks(padding * it.sum(1), groups, block) for it in lines], np.int32)


def _in_blocks(values: Array, groups: int, block: int) -> Array:
    return np.pad(values.reshape(groups, -1), [(0, 0), (0, -len(values) // groups % block)])
