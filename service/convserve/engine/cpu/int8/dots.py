"""The multiplying instructions, as native/int8/gemm.h describes each."""

from typing import NamedTuple

import numpy as np

from convserve.checks import Array
from convserve.engine.cpu.target import Target
from convserve.ir.tensors import ceil_div, round_up


class Dot(NamedTuple):
    name: str
    panel: int  # output channels in a tile
    itemsize: int  # of a staged input and of a weight
    centre: int  # what staging takes off each code
    group: int  # weights of one channel that lie together
    step: int  # a run's length is a multiple of this
    rows: int  # pixels in a tile
    row_step: int
    unfolds: int

    @classmethod
    def of(cls, name: str, device: Target) -> "Dot":
        figures = device.library.figures
        return cls(name, *figures("int8_panel"), *figures(f"int8_dot_{name}"))

    def cycles(self, device: Target, pixels: int, panels: int, depth: int, runs: int = 1) -> float:
        costs, vectors = device.costs, round_up(pixels, self.row_step) * self.panel / device.lanes
        product: float = getattr(costs, f"int8_{self.name}")
        loops = ceil_div(pixels, self.rows) * (costs.int8_tile + runs * costs.int8_run)
        return panels * (vectors * depth * product + loops)

    def panels(self, filters: Array) -> Array:
        """From [..., output, depth] to [..., panel, depth / group, lane, group]."""
        *outer, outputs, depth = filters.shape
        spare = [(0, 0)] * len(outer) + [(0, -outputs % self.panel), (0, -depth % self.step)]
        padded = np.pad(filters.astype(f"i{self.itemsize}", copy=False), spare)
        # A group moves as one item, which is several times quicker.
        words = padded.view(f"i{self.itemsize * self.group}")
        blocks = words.reshape(*outer, -1, self.panel, words.shape[-1])
        return np.ascontiguousarray(blocks.swapaxes(-1, -2)).view(padded.dtype)
