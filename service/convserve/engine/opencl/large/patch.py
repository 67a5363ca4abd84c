"""The input patch under a tile of outputs, as kernels/large/patch.cl holds it.

A slot is 16 bytes of local memory. Eight slots are read at once, without a bank conflict if
they differ modulo eight. So a strided row is stored phase by phase, and rows are padded until
consecutive outputs have consecutive slots modulo eight even where a tile row ends.
"""

import math
from typing import NamedTuple

from convserve.engine.opencl.sizes import Sizes
from convserve.ir.tensors import ceil_div, round_up


class Axis(NamedTuple):
    """In pixels of the patch, which leaves out those that no window touches."""

    skip: int  # input pixels to one of the patch
    step: int  # between outputs
    gap: int  # between taps
    span: int  # of a window

    @classmethod
    def of(cls, taps: int, stride: int, dilation: int) -> "Axis":
        skip = math.gcd(stride, dilation) if taps > 1 else stride
        return cls(skip, stride // skip, dilation // skip, (taps - 1) * dilation // skip + 1)

    def reach(self, outputs: int) -> int:
        return (outputs - 1) * self.step + self.span


class Patch(NamedTuple):
    y: Axis
    x: Axis
    tile_pixels: int
    tile_columns: int
    out_height: int
    row_block: int  # images are padded to whole blocks; 1 lets tiles cross into the next image
    row_phases: int  # interleaved images that one counts as; `y` and `out_height` describe one

    @classmethod
    def under(
        cls, sizes: Sizes, pixels: int, columns: int, fixed: bool, flat: bool = False
    ) -> "Patch":
        """A `flat` tile takes all its pixels, and so may begin and end within a row."""
        rows = pixels // columns
        phases = sizes.dilation_y if sizes.stride_y == 1 else 1
        y = Axis.of(sizes.kernel_y, sizes.stride_y, sizes.dilation_y // phases)
        x = Axis.of(sizes.kernel_x, sizes.stride_x, sizes.dilation_x)
        crossing = flat or y.span <= y.step or (fixed and sizes.images * phases > 1)
        height = ceil_div(sizes.out_height, phases)
        return cls(
            y,
            x,
            pixels if flat else rows * columns,
            columns,
            height,
            1 if crossing else rows,
            phases,
        )

    @property
    def image_rows(self) -> int:
        return round_up(self.out_height, self.row_block)

    @property
    def halo_rows(self) -> int:
        """The rows that each new image adds."""
        return max(0, self.y.span - self.y.step)

    @property
    def rows(self) -> int:
        crossings = self._crossings(self.image_rows * self.tile_columns)
        return self.y.reach(self._crossings(self.tile_columns) + 1) + crossings * self.halo_rows

    def _crossings(self, period: int) -> int:
        """The most times that one tile passes a multiple of so many pixels."""
        latest_start = period - math.gcd(period, self.tile_pixels)
        return (latest_start + self.tile_pixels - 1) // period

    @property
    def columns(self) -> int:
        return self.x.reach(self.tile_columns)

    @property
    def pixels(self) -> int:
        return self.rows * self.columns

    @property
    def phase_slots(self) -> int:
        return ceil_div(self.columns, self.x.step)

    @property
    def row_slots(self) -> int:
        least = self.phase_slots * self.x.step
        if self.tile_columns % 8 == 0:
            return least
        lengths = range(least, least + 8)
        return next((n for n in lengths if (n * self.y.step - self.tile_columns) % 8 == 0), least)

    def tiles(self, sizes: Sizes) -> int:
        """How many cover every image."""
        strip = sizes.images * self.row_phases * self.image_rows * self.tile_columns
        return ceil_div(strip, self.tile_pixels) * ceil_div(sizes.out_width, self.tile_columns)

    def plane_slots(self, neighbours: int) -> int:
        """Of one chunk, padded for so many neighbouring items that write a pixel's chunks."""
        least = self.rows * self.row_slots
        return least + (max(1, 8 // neighbours) - least) % 8

    def options(self, neighbours: int) -> dict[str, int | str]:
        options: dict[str, int | str] = {
            "TILE_PIXELS": self.tile_pixels,
            "TILE_COLUMNS": self.tile_columns,
            "ROW_BLOCK": self.row_block,
            "ROW_PHASES": self.row_phases,
            "PATCH_ROWS": self.rows,
            "PATCH_COLUMNS": self.columns,
            "HALO_ROWS": self.halo_rows,
            "PHASE_SLOTS": self.phase_slots,
            "ROW_SLOTS": self.row_slots,
            "PLANE_SLOTS": self.plane_slots(neighbours),
        }
        for name, axis in ("Y", self.y), ("X", self.x):
            options |= {f"SKIP_{name}": axis.skip, f"STEP_{name}": axis.step}
            options[f"GAP_{name}"] = axis.gap
        return options
