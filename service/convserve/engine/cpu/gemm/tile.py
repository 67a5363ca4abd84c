"""The register tile of native/gemm/multiply.h, and what its products cost."""

from functools import cache
from typing import NamedTuple

from convserve.engine.cpu.runtime.library import Library
from convserve.engine.cpu.target import Target
from convserve.ir.tensors import Form, ceil_div, round_up

DEPTH_BLOCK = 256  # a panel this deep stays in L1
FLOAT = 4  # bytes
LINE = 16  # floats in a cache line


class Tile(NamedTuple):
    rows: int
    vectors: int
    lanes: int

    @classmethod
    def of(cls, device: Target) -> "Tile":
        return _tile(device.library)

    @property
    def panel(self) -> int:
        return self.vectors * self.lanes


@cache
def _tile(library: Library) -> Tile:
    rows, vectors = library.figures("gemm_tile")
    return Tile(rows, vectors, library.figures("vector")[0])


def product_cycles(device: Target, rows: float, columns: int, depth: float) -> float:
    """Of a product whose operands are in the cache."""
    tile, costs = Tile.of(device), device.costs
    tiles = -(-rows // tile.rows)
    whole, half = divmod(ceil_div(columns, tile.panel // 2), 2)
    fmas = rows / tiles * tile.vectors * costs.fma
    step = whole * max(fmas, costs.fma_latency) + half * max(fmas / 2, costs.fma_latency)
    calls = (whole + half) * -(-depth // DEPTH_BLOCK)
    return tiles * (depth * step + calls * costs.tile) + calls * costs.multiply_call


def even_parts(count: int, most: int, threads: int) -> int:
    """Into how many parts of at most `most` to cut, so that each thread gets as many."""
    parts = ceil_div(count, most)
    return parts if parts == 1 else min(count, round_up(parts, threads))


def staging_cycles(device: Target, form: Form, pixels: float, channels: int) -> float:
    """To move one row of a patch between a tensor and scratch through native/common/pixels.h."""
    lanes, costs = device.lanes, device.costs
    vectors = ceil_div(channels, lanes)
    converting = 0 if form.dtype == "float32" else costs.staged_conversion
    if form.layout == "nhwc":
        return costs.staged_row + pixels * vectors * (costs.staged_copy + converting)
    return costs.staged_row + (pixels + lanes / 2) * vectors * (costs.staged_transpose + converting)
