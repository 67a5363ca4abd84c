"""How the tensor cores' kernels may cut up a layer, and what each way needs and costs."""

import math
from collections.abc import Iterator
from functools import cached_property, lru_cache
from typing import NamedTuple

from convserve.engine.opencl.costs import Costs
from convserve.engine.opencl.large.occupancy import MOST_REGISTERS, Work, register_limit
from convserve.engine.opencl.large.options import sizes_of
from convserve.engine.opencl.large.patch import Axis, Patch
from convserve.engine.opencl.sizes import Layer
from convserve.engine.opencl.traits import Target
from convserve.ir.functions import FUNCTIONS
from convserve.ir.problems import Convolve
from convserve.ir.tensors import Form, ceil_div, round_up

_TURN_SLOTS = 136  # in which 16 channels of 32 pixels change lanes
MOST_TAPS = 128  # they are unrolled
_LIKELY_TILES = 3
_CACHE_BYTES = 24 << 20
# The driver reports 48 KiB, yet builds what the hardware has: at least this, since Ampere.
_MOST_LOCAL_BYTES = 99 << 10


class Warps(NamedTuple):
    rows: int  # a warp's blocks of 16 pixels
    blocks: int  # its blocks of 16 output channels
    along_pixels: int
    along_channels: int
    slices: int = 1

    @property
    def pixels(self) -> int:
        return 16 * self.rows * self.along_pixels

    @property
    def channels(self) -> int:
        return 16 * self.blocks * self.along_channels

    @property
    def items(self) -> int:
        return 32 * self.along_pixels * self.along_channels * self.slices


class Variant(NamedTuple):
    warps: Warps
    columns: int  # of a tile
    chunks: int  # of a slice in one stage
    ahead: int = 3  # steps of weights held in registers
    fixed: bool = False  # sizes are compiled in, and so tiles can cross from image to image
    flat: bool = False  # see Patch.under


GENERAL_WARPS = (
    Warps(8, 2, 1, 4),
    Warps(4, 2, 1, 4),
    Warps(4, 2, 2, 2),
    Warps(2, 2, 4, 1),
    Warps(2, 2, 1, 1, slices=4),
    Warps(1, 1, 1, 4),
)
WARPS = (
    *GENERAL_WARPS,
    Warps(4, 4, 2, 2),
    Warps(4, 4, 4, 1),
    Warps(4, 4, 4, 2),
    Warps(4, 4, 2, 4),
    Warps(4, 4, 1, 4),
    Warps(8, 2, 2, 2),
    Warps(7, 2, 1, 4),
    Warps(7, 2, 2, 2),
    Warps(7, 2, 2, 4),
    Warps(7, 2, 1, 8),
    Warps(4, 2, 2, 4),
    Warps(4, 2, 4, 2),
    Warps(4, 2, 1, 8),
    Warps(4, 2, 4, 1),
    Warps(4, 3, 2, 2),
    Warps(4, 3, 1, 4),
    Warps(2, 4, 4, 1),
    Warps(2, 2, 2, 2),
    Warps(2, 2, 1, 4),
    Warps(4, 1, 4, 1),
    Warps(4, 4, 2, 2, slices=2),
    Warps(7, 2, 1, 4, slices=2),
    Warps(7, 2, 1, 2, slices=4),
    Warps(8, 2, 1, 2, slices=4),
    Warps(4, 2, 1, 4, slices=2),
    Warps(4, 2, 2, 2, slices=2),
    Warps(4, 2, 1, 2, slices=4),
    Warps(2, 2, 1, 2, slices=4),
    Warps(4, 1, 1, 1, slices=8),
    Warps(2, 1, 1, 1, slices=8),
    Warps(1, 1, 1, 1, slices=8),
)


def chunk_channels(problem: Layer) -> int:
    if not isinstance(problem, Convolve):
        return 16
    return 8 if problem.precision == "fp16" else 4


def _across(problem: Layer) -> Axis:
    sizes = sizes_of(problem)
    return Axis.of(sizes.kernel_x, sizes.stride_x, sizes.dilation_x)


def channel_run(problem: Layer, warps: Warps) -> int:
    """Channels in one NHWC store. Eight need the weights packed for it."""
    outputs = sizes_of(problem).outputs
    paired = problem.dst == Form("nhwc", "float16") and warps.blocks % 2 == outputs % 32 == 0
    return 8 if paired else 4 if outputs % 4 == 0 else 1


def splits_sectors(problem: Layer, columns: int) -> bool:
    """Whether tiles this wide share 32-byte sectors of an NCHW output that leaves the cache.

    Memory must then read each such sector to write a part of it.
    """
    row_bytes = math.gcd(columns, problem.output_shape[3]) * problem.dst.itemsize
    large = problem.writes.nbytes > _CACHE_BYTES
    return problem.dst.layout == "nchw" and row_bytes % 32 > 0 and large


def run_length(problem: Layer) -> int:
    """Pixels in one load. A pair must be aligned, and either all padding or all image.

    Runs of four and eight measured no faster than pairs.
    """
    sizes = sizes_of(problem)
    width = sizes.plane if sizes.pointwise else sizes.width
    skip = _across(problem).skip
    # Every other half of four fills the registers that two single loads would.
    close = skip == 1 or (skip == problem.src.itemsize == 2 and sizes.left == 0)
    planar = problem.src.layout == "nchw" and problem.padding_mode == "zeros"
    return 2 if planar and close and width % (2 * skip) == 0 else 1


class Tiling:
    """What both kernels on the tensor cores share: kernels/large/patch.cl and tile_sums.cl."""

    def __init__(
        self,
        problem: Layer,
        warps: Warps,
        columns: int,
        chunks: int,
        fixed: bool,
        flat: bool,
        fetchers: int,
    ) -> None:
        self.problem, self.warps, self.sizes = problem, warps, sizes_of(problem)
        self.chunks, self.fixed, self.fetchers = chunks, fixed, fetchers
        if self.sizes.pointwise:
            self.sizes = self.sizes.in_rows_of(columns)
        self.patch = Patch.under(self.sizes, warps.pixels, columns, fixed, flat)
        self.run = run_length(problem) if fixed else 1
        self.lead = -self.sizes.left % self.run
        self._runs = self.patch.rows * ceil_div(self.lead + self.patch.columns, self.run)
        self.stage_chunks = warps.slices * chunks
        self.stages = ceil_div(self.sizes.inputs, self.stage_chunks * chunk_channels(problem))
        self.steps = ceil_div(chunks * self.sizes.taps, 2)
        self.channels_last = problem.src.layout == "nhwc"
        self.whole_chunks = self.channels_last and self.sizes.inputs % chunk_channels(problem) == 0

    @cached_property
    def store_width(self) -> int:
        """Neighbours in memory that one store takes: channels in NHWC, and pixels in NCHW."""
        sizes, patch = self.sizes, self.patch
        if self.problem.dst.layout == "nhwc":
            return channel_run(self.problem, self.warps)
        counts = patch.tile_columns, sizes.out_width
        if patch.tile_columns == sizes.out_width and patch.row_phases == 1:
            counts = patch.tile_pixels, sizes.plane
        # A lane holds two pixels of each row block, and stores a pair of blocks at a time.
        return math.gcd(*counts, 4, 2 * self.warps.rows) if self.fixed else 1

    @property
    def turn_slots(self) -> int:
        return _TURN_SLOTS if self.problem.dst.layout == "nchw" and self.store_width == 1 else 0

    @property
    def activation_work(self) -> float:
        """An output's instructions, beyond those of a clip."""
        problem = self.problem
        if not isinstance(problem, Convolve) or problem.activation.bounds:
            return 0.0
        return FUNCTIONS[problem.activation.kind].cost

    def store_cycles(self, costs: Costs) -> float:
        """For one output."""
        dst = self.problem.dst
        cycles = costs.tensor_stored_byte * dst.itemsize + costs.tensor_store / self.store_width
        cycles += costs.tensor_activation * self.activation_work
        if self.turn_slots:
            cycles += costs.tensor_turn
        if dst.layout == "nchw" and (columns := self.patch.tile_columns) < self.sizes.out_width:
            split = splits_sectors(self.problem, columns)
            cycles += (costs.tensor_split_row if split else costs.tensor_short_row) / columns
        return cycles

    def _fetched_runs(self, sharers: int) -> int:
        return ceil_div(self._runs * sharers, self.fetchers)

    @cached_property
    def sharers(self) -> int:
        """How many items fetch one pixel. In NHWC, more of them make longer runs in memory."""
        counts = [n for n in (1, 2, 4, 8, 16) if self.stage_chunks % n == 0]
        if self.channels_last:
            return min(8, counts[-1])
        return min(counts, key=lambda n: self._fetched_runs(n) / n)

    @property
    def neighbours(self) -> int:
        return self.sharers if self.channels_last else 1

    @property
    def fetch_registers(self) -> int:
        """For an item's part of one stage's patch."""
        itemsize = self.problem.src.itemsize
        values = self.run * self.patch.x.skip if self.run > 1 else 1
        words = chunk_channels(self.problem) * ceil_div(values * itemsize, 4)
        if self.whole_chunks:
            words = words * itemsize // 4
        return self._fetched_runs(self.sharers) * self.stage_chunks // self.sharers * words

    @property
    def source_registers(self) -> int:
        """For where that part comes from and goes to."""
        return (1 + self.run) * self._fetched_runs(self.sharers)

    @cached_property
    def groups(self) -> int:
        """How many tiles there are."""
        sizes = self.sizes
        channel_tiles = ceil_div(sizes.outputs, self.warps.channels)
        return self.patch.tiles(sizes) * sizes.groups * channel_tiles

    @property
    def moved_bytes(self) -> int:
        return self.problem.moved_bytes + self.problem.out_channels * self.problem.fan_in * 2

    def fetch_requests(self) -> float:
        """Cache requests for one stage's patch."""
        patch, problem = self.patch, self.problem
        values = self.stage_chunks * chunk_channels(problem) * patch.pixels
        if self.whole_chunks:
            return values * problem.src.itemsize / min(128, 16 * self.sharers)
        if self.channels_last:
            return values / 8
        in_line = patch.pixels if patch.tile_columns >= self.sizes.out_width else patch.columns
        in_load = 32 * self.run
        return values * (patch.x.skip * problem.src.itemsize / 128 + 1 / min(in_line, in_load))

    def options(self) -> dict[str, int | str]:
        return self.patch.options(self.neighbours) | {
            "HALF": int(chunk_channels(self.problem) == 8),
            "KERNEL_Y": self.sizes.kernel_y,
            "KERNEL_X": self.sizes.kernel_x,
            "WARP_ROWS": self.warps.rows,
            "WARP_BLOCKS": self.warps.blocks,
            "PIXEL_WARPS": self.warps.along_pixels,
            "CHANNEL_WARPS": self.warps.along_channels,
            "SLICES": self.warps.slices,
            "CHUNKS": self.chunks,
            "STAGES": self.stages,
            "TURN_SLOTS": self.turn_slots,
            "CHUNK_CHANNELS": chunk_channels(self.problem),
            "STEPS": self.steps,
            "FETCHERS": self.fetchers,
            "SHARERS": self.sharers,
            "RUN": self.run,
            "LEAD": self.lead,
            "STORE_WIDTH": self.store_width,
        }


class WarpTiling(Tiling):
    """For kernels/large/warp_products.cl, where every warp fetches and multiplies."""

    def __init__(self, problem: Layer, variant: Variant) -> None:
        warps, columns, chunks, ahead, fixed, flat = variant
        super().__init__(problem, warps, columns, chunks, fixed, flat, warps.items)
        self.ahead = min(ahead, self.steps)

    @property
    def fetch_steps(self) -> int:
        """With little arithmetic for each load, one burst of them holds up the weights."""
        crowded = self.sizes.taps == 1 or self.chunks == 1
        return max(1, self.steps // 2) if crowded and not self.whole_chunks else 1

    @property
    def local_bytes(self) -> int:
        warps = self.warps
        slots = min(self.stages, 2) * self.stage_chunks * self.patch.plane_slots(self.neighbours)
        joining = 2 * warps.blocks * warps.items if warps.slices > 1 else 0
        return 16 * max(slots, joining, warps.items // 32 * self.turn_slots)

    @cached_property
    def registers(self) -> int:
        """An estimate of an item's."""
        warps, fetched = self.warps, self.fetch_registers + self.source_registers
        summed = warps.blocks * (8 * warps.rows + 4 * self.ahead + 2) + warps.rows
        return 30 + (summed + fetched if self.stages > 1 else max(summed, fetched))

    def register_limit(self, costs: Costs) -> int:
        return register_limit(self.warps.items, self.registers, costs)

    def fits(self, local_bytes: int) -> bool:
        return self.registers <= MOST_REGISTERS and self.local_bytes <= local_bytes

    def work(self, costs: Costs) -> Work:
        warps = self.warps
        warp_steps = warps.items // 32 * self.steps
        multiplying = costs.tensor_product * warp_steps * warps.rows * warps.blocks
        requests = self.fetch_requests()
        operands = costs.tensor_pixel_read * warps.rows + costs.tensor_weight_read * warps.blocks
        reading = warp_steps * operands + costs.tensor_request * requests
        weights = costs.tensor_weight_stream * warps.channels * warps.slices * self.steps
        storing = self.store_cycles(costs) + costs.tensor_join * (warps.slices - 1)
        stage = math.hypot(multiplying, reading, weights)
        busy = self.stages * stage + storing * warps.pixels * warps.channels
        step = costs.tensor_product_wait * warps.rows * warps.blocks
        step += costs.tensor_weight_wait / self.ahead
        stage = costs.tensor_stage_wait + self.steps * step + costs.tensor_request_wait * requests
        waiting = costs.tensor_start_wait + self.stages * stage
        waiting += costs.tensor_store_wait * warps.rows * warps.blocks / self.store_width
        # A slice stores whole pairs of row blocks.
        stored = min(warps.rows, 2 * ceil_div(warps.rows, 2 * warps.slices)) * warps.blocks
        waiting += costs.tensor_activation_wait * self.activation_work * stored
        registers = self.register_limit(costs)
        return Work(self.groups, warps.items, registers, busy, waiting, self.moved_bytes)

    def options(self) -> dict[str, int | str]:
        return super().options() | {
            "AHEAD": self.ahead,
            "FETCH_STEPS": self.fetch_steps,
            "HOLDS_BIAS": 0,
            "LOCAL_BYTES": self.local_bytes,
        }


def chunk_counts(problem: Layer, warps: Warps) -> Iterator[int]:
    """Stage depths worth trying, deepest first. Few taps need deep stages to cover a fetch."""
    sizes = sizes_of(problem)
    total = ceil_div(sizes.inputs, chunk_channels(problem) * warps.slices)
    for count in (16, 8, 4, 2):
        if count * sizes.taps <= max(36, 2 * sizes.taps) and count < 2 * total:
            yield count
    if total == 1 or sizes.taps > 4:
        yield 1


def column_counts(problem: Layer, pixels: int) -> list[int]:
    """Tile widths that cut the output's rows evenly, and powers of two. Tiles start on a run."""
    run = run_length(problem)
    if sizes_of(problem).pointwise:
        return [run]
    width, block = problem.output_shape[3], run // math.gcd(run, _across(problem).step)
    even = (round_up(ceil_div(width, parts), block) for parts in range(2, 9))
    counts = dict.fromkeys((width, *even, *(n for n in (8, 16, 32, 64) if n < width)))
    return [count for count in counts if min(width, 4) <= count <= pixels]


@lru_cache(maxsize=256)
def likely_tiles(problem: Layer, pixels: int) -> list[tuple[int, bool]]:
    """Columns, and whether flat.

    The few that waste least on part-filled tiles, on overlapping patches and on short rows.
    """
    sizes, counts = sizes_of(problem), column_counts(problem, pixels)
    tiles = [(it, False) for it in counts] + [(it, True) for it in counts if pixels % it]

    def work(tile: tuple[int, bool]) -> float:
        patch = Patch.under(sizes, pixels, tile[0], True, tile[1])
        short_rows = patch.rows if patch.tile_columns < sizes.out_width else 0
        waste = 16 if splits_sectors(problem, patch.tile_columns) else 2
        return patch.tiles(sizes) * (pixels + patch.pixels / 4 + waste * short_rows)

    return tiles if sizes.pointwise else sorted(tiles, key=work)[:_LIKELY_TILES]


def padded_inputs(problem: Layer, warps: Warps, chunks: int) -> int:
    stage = warps.slices * chunks * chunk_channels(problem)
    return round_up(sizes_of(problem).inputs, stage)


def general_variants(problem: Layer, device: Target) -> Iterator[Variant]:
    for warps in GENERAL_WARPS:
        columns = 1 if sizes_of(problem).pointwise else 16
        depths = (Variant(warps, columns, n) for n in chunk_counts(problem, warps) if n <= 8)
        if fitting := next(
            (it for it in depths if WarpTiling(problem, it).fits(device.traits.local_bytes)), None
        ):
            yield fitting


def fixed_variants(problem: Layer) -> Iterator[list[Variant]]:
    """Those that fit, a list for each arrangement of warps."""
    for warps in WARPS:
        shapes = (
            Variant(warps, columns, chunks, ahead, True, flat)
            for columns, flat in likely_tiles(problem, warps.pixels)
            for chunks in chunk_counts(problem, warps)
            for ahead in (2, 3 if sizes_of(problem).taps % 3 == 0 else 4)
        )
        yield [it for it in shapes if WarpTiling(problem, it).fits(_MOST_LOCAL_BYTES)]
