"""How kernels/large/warpgroup.cl may cut up a layer, and what each way needs and costs."""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from convserve.engine.opencl.costs import Costs
from convserve.engine.opencl.large.occupancy import MOST_REGISTERS, Work
from convserve.engine.opencl.large.tensor_tiling import (
    Tiling,
    Warps,
    chunk_channels,
    chunk_counts,
    likely_tiles,
)
from convserve.engine.opencl.traits import Target
from convserve.ir.problems import Convolve
from convserve.ir.tensors import ceil_div, round_up

FETCHERS = 128
# Of a compute unit. The rest of its 256 KiB is the first cache, which loads under way need.
_UNIT_LOCAL_BYTES = 194 << 10
_LONGEST_RING, _MOST_AHEAD = 8, 3
_BOOKKEEPING = 36  # registers for addresses and counters
_MARGIN = 24  # with so many more, the compiler need spill nothing
_WARPS = tuple(
    Warps(rows, blocks, warps, 1)
    for rows, warps, widths in (
        (1, 4, (1, 2, 4, 6, 8)),
        (2, 4, (1, 2, 4, 6, 8)),
        (1, 8, (2, 4, 6, 8, 12, 16)),
        (2, 8, (2, 3, 4, 6, 8)),
        (1, 12, (4, 6, 8)),
        (2, 12, (2, 4)),
        (4, 8, (2, 4)),
    )
    for blocks in widths
)


class RingVariant(NamedTuple):
    warps: Warps  # those that multiply
    columns: int  # of a tile
    chunks: int  # of a stage
    per_unit: int  # work groups on one compute unit
    flat: bool = False  # see Patch.under


class RingTiling(Tiling):
    def __init__(self, problem: Convolve, variant: RingVariant, device: Target) -> None:
        warps, columns, chunks, self.per_unit, flat = variant
        super().__init__(problem, warps, columns, chunks, True, flat, FETCHERS)
        self.items = warps.items + FETCHERS
        most = device.costs.unit_registers // (self.items * self.per_unit) // 8 * 8
        self.register_limit = min(most, MOST_REGISTERS // 8 * 8)
        # Long products hide the next load by themselves, and leave no registers for it.
        self.early = warps.rows * warps.blocks < 16
        self.multiplier_registers, self.fetcher_registers = self._shared_out_registers()
        self.channel_tiles = ceil_div(self.sizes.outputs, warps.channels)
        slots = device.traits.compute_units * self.per_unit
        laps = ceil_div(self.groups, slots)
        # Work groups keep to one tile of channels, and so to its weights, if that costs no lap.
        aligned = slots - slots % self.channel_tiles
        self.stride = aligned if aligned and ceil_div(self.groups, aligned) == laps else slots
        self.weight_bytes = 32 * warps.channels * self.steps
        self.patch_bytes = 16 * chunks * self.patch.plane_slots(self.neighbours)
        turns = 16 * self.turn_slots * warps.along_pixels
        room = _UNIT_LOCAL_BYTES // self.per_unit - turns - 8 * warps.channels
        self._uses = laps * self.stages  # of the ring, by one work group
        ring = min(room // (self.weight_bytes + self.patch_bytes), _LONGEST_RING, self._uses)
        alike = self.sizes.groups == 1 and self.stride % self.channel_tiles == 0
        self.same_outputs = alike or laps == 1  # in all of a work group's tiles
        self.resident = self.same_outputs and ring >= self.stages
        self.ring = ring - ring % self.stages if self.resident else ring

    def _shared_out_registers(self) -> tuple[int, int]:
        """Multipliers take what they need, and a little more if the fetchers can spare it."""
        warps, limit = self.warps, self.register_limit
        needed = _BOOKKEEPING + warps.rows * (8 * warps.blocks + 12)
        held = min(self.stages, _MOST_AHEAD) * self.fetch_registers
        spare = limit - _BOOKKEEPING - _MARGIN - self.source_registers - held
        offered = limit + spare * FETCHERS // warps.items // 8 * 8
        wanted = min(round_up(needed + _MARGIN, 8), offered, MOST_REGISTERS // 8 * 8)
        own = max(round_up(needed, 8), wanted, limit)
        return own, limit - (own - limit) * warps.items // FETCHERS

    @cached_property
    def ahead(self) -> int:
        """Stages of the patch that a fetcher holds in registers."""
        spare = self.fetcher_registers - _BOOKKEEPING - self.source_registers
        return min(spare // self.fetch_registers, self.stages, _MOST_AHEAD)

    @property
    def fits(self) -> bool:
        least = _BOOKKEEPING + self.source_registers + self.fetch_registers
        # The assembler spills sums that exceed the limit at the start, whatever is taken later.
        assembles = self.register_limit >= 8 * self.warps.rows * self.warps.blocks + 40
        return assembles and self.fetcher_registers >= least and self.ring >= min(2, self._uses)

    def work(self, costs: Costs) -> Work:
        warps, requests = self.warps, self.fetch_requests()
        products = self.steps * warps.pixels / 64
        weights = 0 if self.resident else self.weight_bytes
        pixels = self.stage_chunks * chunk_channels(self.problem) * self.patch.pixels
        fetched = weights + pixels * self.problem.src.itemsize * self.patch.x.skip
        request = costs.ring_chunk_request if self.whole_chunks else costs.ring_request
        local = products * (costs.ring_filter_read * warps.blocks + costs.ring_pixel_read)
        stage = math.hypot(
            costs.ring_product * products * warps.blocks,
            local + request * requests,
            costs.ring_stream * fetched,
        )
        store = self.store_cycles(costs) * warps.pixels * warps.channels
        busy = self.stages * stage + costs.ring_store * store
        step = costs.ring_step_wait + costs.ring_product_wait * warps.rows * warps.blocks
        step += costs.ring_row_wait * (warps.rows - 1) + costs.ring_late_wait * (not self.early)
        multiplying = costs.ring_stage_wait + step * self.steps
        fetching = costs.ring_fetch_wait / self.ahead + costs.ring_request_wait * requests
        waiting = self.stages * math.hypot(multiplying, fetching) + costs.ring_tile_wait
        waiting += costs.ring_store_wait * store
        start = costs.ring_start_wait + costs.ring_stream * (self.weight_bytes + self.patch_bytes)
        return Work(
            self.groups, self.items, self.register_limit, busy, waiting, self.moved_bytes, start
        )

    def options(self) -> dict[str, int | str]:
        count, half = 8 * self.warps.blocks, chunk_channels(self.problem) == 8
        sums = ", ".join(f"%{n}" for n in range(count))
        pixels = ", ".join(f"%{n}" for n in range(count, count + 4))
        depth = "k16.f32.f16.f16" if half else "k8.f32.tf32.tf32"
        return super().options() | {
            "RING": self.ring,
            "AHEAD": self.ahead,
            "EARLY": int(self.early),
            "FETCHER_REGISTERS": self.fetcher_registers,
            "MULTIPLIER_REGISTERS": self.multiplier_registers,
            "FETCH_STEPS": 1,
            "HOLDS_BIAS": int(self.same_outputs),
            "RESIDENT": int(self.resident),
            "TILES": self.groups,
            "TILE_STRIDE": self.stride,
            "PRODUCT_SHAPE": f'"m64n{self.warps.channels}{depth}"',
            "PRODUCT_REGISTERS": f'"{{{sums}}}, {{{pixels}}}, %{count + 4}"',
            "SUM_OPERANDS(sum)": ", ".join(f'"+f"(sum[{n // 8}][{n % 8}])' for n in range(count)),
        }


def ring_variants(problem: Convolve, device: Target) -> Iterator[list[RingVariant]]:
    """Those that fit, a list for each shape of tile."""
    outputs = problem.out_channels // problem.groups
    for warps in _WARPS:
        padded = ceil_div(outputs, warps.channels) * warps.channels
        if padded - outputs >= max(16, padded // 4):
            continue
        variants = (
            RingVariant(warps, columns, chunks, per_unit, flat)
            for columns, flat in likely_tiles(problem, warps.pixels)
            for chunks in chunk_counts(problem, warps)
            for per_unit in (1, 2, 3)
        )
        yield [it for it in variants if RingTiling(problem, it, device).fits]
