"""Reductions."""

import math

from convserve.checks import MAX_INDEX
from convserve.engine.backend import strided
from convserve.engine.backend.algorithm import Recipe
from convserve.engine.cpu import timing
from convserve.engine.cpu.ops.base import TASK_VALUES, Op
from convserve.engine.cpu.ops.loops import PIECE_VALUES, chain, padded, walk
from convserve.engine.cpu.runtime.launch import OUTPUT, read
from convserve.engine.cpu.runtime.library import Fields
from convserve.engine.cpu.target import Target
from convserve.ir import problems
from convserve.ir.access import Walk
from convserve.ir.problems.elementwise import COPY
from convserve.ir.tensors import EXACT_DTYPES, REAL_DTYPES, ceil_div, round_up

_WIDEST_COLUMNS = 128  # so that a piece has rows enough to pay for joining it to the totals


class Reduce(Op[problems.Reduce]):
    name = "reduce"
    solves = problems.Reduce
    dtypes = (*REAL_DTYPES, *EXACT_DTYPES)
    takes_quantised = True
    takes_pitched = True

    def usable(self, problem: problems.Reduce, device: Target) -> bool:
        return problem.dst.dtype in ("float32", *EXACT_DTYPES)

    def cost(self, problem: problems.Reduce, variant: None, device: Target) -> float:
        kept, reduced, along_rows = strided.reduction(problem)
        inner, values, costs = (
            reduced if along_rows else kept,
            kept.steps * reduced.steps,
            device.costs,
        )
        vectors = (
            values
            / inner.lengths[-1]
            * (ceil_div(inner.lengths[-1], device.lanes) + 8 * along_rows)
        )
        gathered = sum(it.strides[-1] not in (0, 1) for it in inner.sources) * values
        cycles = vectors * (problem.chain_cost + len(problem.chain)) * costs.function_step
        cycles += gathered * costs.op_gathered_value + problem.moved_bytes * costs.op_byte / 2
        return timing.seconds(device, cycles, min(values // TASK_VALUES, kept.steps))

    def plan(self, problem: problems.Reduce, variant: None, device: Target) -> Recipe:
        kept, reduced, along_rows = strided.reduction(problem)
        steps = () if problem.chain == (COPY,) else problem.chain
        values = PIECE_VALUES * (2 if steps else 8)
        if along_rows:
            terms = min(reduced.lengths[-1], values)
            outputs = min(kept.lengths[-1], values // terms)
        else:
            share = round_up(ceil_div(kept.steps, device.threads), 16)
            outputs = min(kept.lengths[-1], _WIDEST_COLUMNS, share)
            terms = min(reduced.lengths[-1], values // round_up(outputs, 16))

        def ordered(first: tuple[int, ...], second: tuple[int, ...]) -> tuple[int, ...]:
            """A value for each kept loop and for each reduced one, as the kernel nests them."""
            last = (first[-1], second[-1]) if along_rows else (second[-1], first[-1])
            return *first[:-1], *second[:-1], *last

        def loops(lengths: tuple[int, ...], size: int, is_kept: bool, per_task: int) -> Fields:
            piece, ones = (
                (1,) * (len(lengths) - 1) + (size,),
                (1,) * len((reduced if is_kept else kept).lengths),
            )
            both = (ordered(it, ones) if is_kept else ordered(ones, it) for it in (lengths, piece))
            return dict(
                zip(("lengths", "piece"), (padded(it, 1) for it in both), strict=True),
                pieces_per_task=per_task,
            )

        dst, *paths = (
            Walk(one.first, ordered(one.strides, other.strides))
            for one, other in zip(
                (kept.dst, *kept.sources), (reduced.dst, *reduced.sources), strict=True
            )
        )
        inputs = [walk(read(at), problem.reads[at].form, path) for at, path in enumerate(paths)]
        per_task = max(1, TASK_VALUES // (outputs * reduced.steps))
        arguments = {
            "kept": loops(kept.lengths, outputs, True, per_task),
            "reduced": loops(reduced.lengths, terms, False, MAX_INDEX),
            "dst": walk(OUTPUT, problem.dst, dst),
            "chain": chain(inputs, steps),
            "kind": problem.kind,
            "along_rows": along_rows,
            "scale": problem.scale,
        }
        pieces = math.prod(kept.lengths[:-1]) * ceil_div(kept.lengths[-1], outputs)
        kernel = "reduce_integers" if problem.integer else "reduce_floats"
        return self._recipe(device, problem, kernel, arguments, ceil_div(pieces, per_task))
