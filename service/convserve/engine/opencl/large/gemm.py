"""Tiles, weights and launches for kernels/large/implicit_gemm.cl."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from convserve.checks import Array
from convserve.engine.opencl.costs import Costs
from convserve.engine.opencl.large.occupancy import Work, register_limit
from convserve.engine.opencl.runtime.launch import Argument, Launch, Options
from convserve.engine.opencl.sizes import Sizes
from convserve.engine.opencl.traits import Traits
from convserve.ir.tensors import ceil_div, round_up

_INPUT_BLOCK, _OUTPUT_BLOCK = 16, 4
_BOOKKEEPING = 16  # registers for addresses and counters
_BLOCK_TERMS = 128  # of a block sum


class Tile(NamedTuple):
    channels: int
    pixels: int
    item_channels: int
    item_pixels: int
    depth: int = 8
    slices: int = 1

    @property
    def items(self) -> int:
        return self.slices * self.channels * self.pixels // (self.item_channels * self.item_pixels)

    @property
    def local_bytes(self) -> int:
        """Two units for each slice, or the four vectors an item in which slices add up."""
        staged = 2 * self.depth * (self.channels + self.pixels) * self.slices
        return 4 * max(staged, 4 * 4 * self.items if self.slices > 1 else 0)

    def fits(self, traits: Traits) -> bool:
        return traits.fits((self.items,)) and self.local_bytes <= traits.local_bytes


_GENERAL_TILES = (
    Tile(128, 128, 8, 8),
    Tile(64, 128, 8, 8),
    Tile(64, 64, 8, 4, slices=2),
    Tile(32, 32, 4, 4, slices=4),
)
_SHAPES = (
    (128, 128, 8, 8),
    (64, 256, 8, 8),
    (64, 128, 8, 8),
    (128, 64, 8, 8),
    (32, 256, 8, 8),
    (32, 128, 8, 8),
    (64, 64, 8, 8),
    (32, 64, 8, 8),
    (64, 64, 8, 4),
    (64, 32, 8, 4),
    (32, 64, 8, 4),
    (32, 32, 8, 4),
    (32, 32, 4, 4),
    (16, 32, 4, 4),
)


def general_tiles(traits: Traits) -> list[Tile]:
    """A small device has no registers for the larger tiles, which would only take time to build."""
    tiles = _GENERAL_TILES if traits.large else _GENERAL_TILES[-1:]
    return [tile for tile in tiles if tile.fits(traits)]


def all_tiles(sizes: Sizes, traits: Traits) -> Iterator[Tile]:
    for shape in _SHAPES:
        for depth in (4,) if sizes.inputs <= 4 else (8, 16):
            for slices in (1, 2, 4, 8):
                tile = Tile(*shape, depth, slices)
                if 64 <= tile.items <= 512 and tile.fits(traits):
                    yield tile


def pack_weights(weight: Array) -> Array:
    """From [group][tap][output][input]."""
    groups, taps, outputs, inputs = weight.shape
    shape = groups, taps, round_up(inputs, _INPUT_BLOCK), round_up(outputs, _OUTPUT_BLOCK)
    packed = np.zeros(shape, np.float32)
    packed[:, :, :inputs, :outputs] = weight.swapaxes(2, 3)
    return packed


def padding_growth(sizes: Sizes) -> float:
    padded = round_up(sizes.inputs, _INPUT_BLOCK) * round_up(sizes.outputs, _OUTPUT_BLOCK)
    return padded / (sizes.inputs * sizes.outputs)


class Gemm(NamedTuple):
    sizes: Sizes
    tile: Tile
    aligned: bool  # whether it may count on planes of whole fours
    longest: int  # terms that one running sum may take
    splits: int = 1

    @property
    def units(self) -> int:
        """Of one slice."""
        total = ceil_div(self.sizes.inputs, self.tile.depth) * self.sizes.taps
        return ceil_div(total, self.splits * self.tile.slices)

    @property
    def groups(self) -> int:
        sizes, tile = self.sizes, self.tile
        tiles = ceil_div(sizes.outputs, tile.channels) * ceil_div(sizes.pixels, tile.pixels)
        return tiles * sizes.groups * self.splits

    @property
    def load_width(self) -> int:
        return 4 if self.aligned and self.sizes.pointwise else 1

    @property
    def blocked(self) -> bool:
        return self.units * self.tile.depth > self.longest

    def registers(self, costs: Costs) -> int:
        tile = self.tile
        sums = tile.item_channels * tile.item_pixels * (2 if self.blocked else 1)
        staged = tile.depth * (tile.channels + tile.pixels) * tile.slices // tile.items
        operands = 2 * (tile.item_channels + tile.item_pixels)
        return register_limit(tile.items, sums + operands + staged + _BOOKKEEPING, costs)

    def work(self, moved_bytes: float, costs: Costs) -> Work:
        tile = self.tile
        products = tile.channels * tile.pixels / 128
        fetches = tile.pixels / self.load_width + tile.channels / 4
        unit = tile.depth * (costs.gemm_product * products + costs.gemm_fetch * fetches)
        unit += costs.gemm_unit * tile.items / tile.slices
        store = costs.gemm_wide_store if self.aligned else costs.gemm_store
        busy = tile.slices * (self.units * unit + products * store)
        one_item = tile.depth * tile.item_channels * tile.item_pixels
        unit_wait = costs.gemm_unit_wait + costs.gemm_product_wait * one_item
        waiting = costs.gemm_start_wait + self.units * unit_wait
        return Work(self.groups, tile.items, self.registers(costs), busy, waiting, moved_bytes)

    def launch(self, options: Options, arguments: tuple[Argument, ...], costs: Costs) -> Launch:
        """`options` has the sizes and the output's."""
        sizes, tile = self.sizes, self.tile
        depth = sizes.inputs * sizes.taps
        return Launch(
            file="large/implicit_gemm",
            options={
                **options,
                "TILE_CHANNELS": tile.channels,
                "TILE_PIXELS": tile.pixels,
                "ITEM_CHANNELS": tile.item_channels,
                "ITEM_PIXELS": tile.item_pixels,
                "INPUT_BLOCK": _INPUT_BLOCK,
                "LOCAL_BYTES": tile.local_bytes,
                "DEPTH": tile.depth,
                "SLICES": tile.slices,
                "LOAD_WIDTH": self.load_width,
                "STORE_WIDTH": 4 if self.aligned else 1,
                "BLOCK_UNITS": _BLOCK_TERMS // tile.depth if self.blocked else 0,
            },
            registers=self.registers(costs),
            arguments=arguments,
            grid=(self.groups * tile.items,),
            local=(tile.items,),
            stage="gemm",
            operations=2 * sizes.groups * sizes.pixels * sizes.outputs * depth,
            detail=f"{sizes.groups} x [{sizes.outputs} x {depth}] [{depth} x {sizes.pixels}]",
        )
