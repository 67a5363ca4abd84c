"""The register tile of native/gemm/multiply.h, and what its products cost."""

from typing import NamedTuple

from convserve.engine.cpu.target import Target
from convserve.ir.tensors import Form, ceil_div, round_up

DEPTH_BLOCK = 256  # a panel this deep stays in L1
FLOAT = 4  # bytes
LINE = 16  # floats in a cache line

_FMA_LATENCY = 4
_TILE_CYCLES = 18  # to start and store a tile
_CALL_CYCLES = 50
_ROW_CYCLES = 20
_COPY_CYCLES = 4.0
_TRANSPOSE_CYCLES = 4.8


class Tile(NamedTuple):
    rows: int
    vectors: int
    lanes: int

    @classmethod
    def of(cls, device: Target) -> "Tile":
        if device.isa.startswith("neon"):
            return cls(5, 4, device.lanes)
        return cls(8 if device.registers == 32 else 6, 2, device.lanes)

    @property
    def panel(self) -> int:
        return self.vectors * self.lanes

    def cycles(self, rows: float, columns: int, depth: float) -> float:
        """Of a product whose operands are in the cache."""
        tiles = -(-rows // self.rows)
        whole, half = divmod(ceil_div(columns, self.panel // 2), 2)
        fmas = rows / tiles * self.vectors
        step = whole * max(fmas / 2, _FMA_LATENCY) + half * max(fmas / 4, _FMA_LATENCY)
        calls = (whole + half) * -(-depth // DEPTH_BLOCK)
        return tiles * (depth * step + calls * _TILE_CYCLES) + calls * _CALL_CYCLES


def odd_lines(floats: int) -> int:
    """A stride of at least this much that spreads rows over all of a cache's sets."""
    return round_up(floats, LINE) | LINE


def even_parts(count: int, most: int, threads: int) -> int:
    """Into how many parts of at most `most` to cut, so that each thread gets as many."""
    parts = ceil_div(count, most)
    return parts if parts == 1 else min(count, round_up(parts, threads))


def staging_cycles(form: Form, lanes: int, pixels: float, channels: int) -> float:
    """To move one row of a patch between a tensor and scratch through native/common/pixels.h."""
    vectors = ceil_div(channels, lanes)
    converting = 0 if form.dtype == "float32" else 3
    if form.layout == "nhwc":
        return _ROW_CYCLES + pixels * vectors * (_COPY_CYCLES + converting)
    return _ROW_CYCLES + (pixels + lanes / 2) * vectors * (_TRANSPOSE_CYCLES + converting)
