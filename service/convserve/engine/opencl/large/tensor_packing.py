"""The orders in which the tensor cores' kernels read their weights."""

import numpy as np

from convserve.checks import Array


def in_eights(outputs: Array) -> Array:
    """So that a lane's four outputs in each of two blocks are eight neighbours."""
    return outputs.reshape(-1, 4, 2, 4, *outputs.shape[1:]).swapaxes(1, 2).reshape(outputs.shape)


def by_step(words: Array, pair_taps: bool) -> Array:
    """From [output][tap][chunk][word] to [block][t][p][i][step][chunk of the step][word].

    Output 4t + 2p + i of a block is column 2t + i of product p, so that it ends in lanes 4g + t.
    """
    outputs, taps = words.shape[:2]
    if pair_taps:
        steps = np.pad(words, [(0, 0), (0, taps % 2), (0, 0), (0, 0)]).swapaxes(1, 2)
    else:
        steps = words.reshape(outputs, taps, -1, 8).swapaxes(1, 2)
    return steps.reshape(outputs // 16, 4, 2, 2, -1, 2, 4)


def in_lane_order(steps: Array) -> Array:
    """[block][step][lane][product][chunk of the step]"""
    return np.ascontiguousarray(steps.transpose(0, 4, 1, 3, 6, 2, 5))


def in_tile_order(steps: Array, outputs: int) -> Array:
    """[tile][step][product][chunk of the step][column][word]"""
    tiles = steps.reshape(-1, outputs // 16, *steps.shape[1:])
    return np.ascontiguousarray(tiles.transpose(0, 5, 1, 3, 6, 2, 4, 7))
