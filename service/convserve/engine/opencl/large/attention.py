"""Attention with heads narrow enough for a work item's registers."""

from collections.abc import Sequence

from convserve.engine.backend.algorithm import Algorithm, Recipe
from convserve.engine.opencl.large.occupancy import FEW_REGISTERS, Work
from convserve.engine.opencl.ops.matmul import operands
from convserve.engine.opencl.runtime.launch import Launch
from convserve.engine.opencl.traits import Target
from convserve.ir.problems import Attention
from convserve.ir.tensors import ceil_div

_ITEMS = 128
_WIDEST = 144  # a query and a value together
_MOST_KEYS = 4096  # the error of one running sum grows with its terms


def _width(problem: Attention) -> int:
    return problem.sizes[1] + problem.output_shape[-1]


def _tile_keys(parts: int) -> int:
    """At least a run of eight for each part."""
    return max(32, 8 * parts)


def _local_bytes(problem: Attention, parts: int) -> int:
    """At most, for a tile of keys and values, or for the parts' results where they meet."""
    joining = _ITEMS * (problem.output_shape[-1] + 8) * (parts > 1)
    row = _width(problem) + 2 * 7  # a key and a value are each padded to an odd count of fours
    return 4 * max(_tile_keys(parts) * row, joining)


class TiledAttention(Algorithm[Attention, int, Target]):
    """A variant is how many work items share a query's keys."""

    name = "tiled_attention"
    solves = Attention

    def usable(self, problem: Attention, device: Target) -> bool:
        small = _width(problem) <= _WIDEST and problem.sizes[2] <= _MOST_KEYS
        return small and problem.operands is not None and device.traits.fits((_ITEMS,))

    def variants(self, problem: Attention, device: Target) -> Sequence[int]:
        fitting = (it for it in (4, 8) if _local_bytes(problem, it) <= device.traits.local_bytes)
        return (1, *fitting)

    def cost(self, problem: Attention, variant: int, device: Target) -> float:
        (rows, _, keys), width, costs = problem.sizes, _width(problem), device.costs
        instructions = keys / variant * (costs.attention_product * width + costs.attention_key)
        # Each item loads its own query and stores its own result, which is slow across rows.
        places = problem.operands or []
        scattered = (places[0].row != 1) + (places[-1].row != 1) / variant
        busy = instructions + costs.attention_scattered * scattered * width
        tiles = ceil_div(keys, _tile_keys(variant))
        waiting = costs.stencil_start_wait + costs.stencil_band_wait * tiles
        groups = problem.batch * ceil_div(rows, _ITEMS // variant)
        work = Work(groups, _ITEMS, FEW_REGISTERS + width, busy, waiting, problem.moved_bytes)
        return work.seconds(device, fixed=True)

    def plan(self, problem: Attention, variant: int, device: Target) -> Recipe:
        options, arguments = operands(problem, *"ABCD"[: len(problem.reads)], "DST")
        rows, depth, keys = problem.sizes
        launch = Launch(
            file="large/tiled_attention",
            options={
                **options,
                "ITEMS": _ITEMS,
                "PARTS": variant,
                "KEYS": _tile_keys(variant),
                "DEPTH": depth,
                "COLUMNS": problem.output_shape[-1],
                "BIASED": len(problem.reads) == 4,
            },
            arguments=(*arguments, rows, keys, float(problem.scale)),
            grid=(_ITEMS * ceil_div(rows, _ITEMS // variant), problem.batch),
            local=(_ITEMS,),
            stage="gemm",
            operations=problem.operations,
        )
        return Recipe((launch,))
