"""Gathers, scatters and top-k."""

from convserve.engine.backend import strided
from convserve.engine.backend.algorithm import P, Recipe
from convserve.engine.cpu.ops.base import TASK_VALUES, Op
from convserve.engine.cpu.ops.loops import chain, elementwise_launch, walk
from convserve.engine.cpu.runtime.launch import INPUT, OUTPUT, Launch, read, recipe
from convserve.engine.cpu.target import Target
from convserve.ir import problems
from convserve.ir.problems.indexing import Indexed
from convserve.ir.tensors import EXACT_DTYPES, ceil_div, round_up


class _Indexing(Op[P]):
    dtypes = ("float32", *EXACT_DTYPES)

    def _cycles(self, problem: P, device: Target) -> float:
        return problem.operations * device.costs.op_gathered_value


def _indexed_launch(device: Target, problem: Indexed, puts: bool, combine: str | None) -> Launch:
    (outer, length, inner), count = problem.input_shape, problem.reads[1].shape[1]
    units, each = (outer, count * inner) if puts else (outer * count, inner)
    per_task = ceil_div(TASK_VALUES, each)
    arguments = {
        "src": read(2) if puts else INPUT,
        "dst": OUTPUT,
        "dtype": problem.dst.dtype,
        "indices": read(1),
        "index_dtype": problem.reads[1].form.dtype,
        **dict(
            zip(("index_outer", "index_count", "index_inner"), problem.index_strides, strict=True)
        ),
        "outer": outer,
        "length": length,
        "count": count,
        "inner": inner,
        "per_task": per_task,
        "combine": combine,
    }
    return device.library.launch(
        "put" if puts else "take", arguments, ceil_div(units, per_task), units * each
    )


class Take(_Indexing[problems.Take]):
    name = "gather"
    solves = problems.Take

    def plan(self, problem: problems.Take, variant: None, device: Target) -> Recipe:
        return recipe(device.threads, [_indexed_launch(device, problem, False, None)])


class Put(_Indexing[problems.Put]):
    name = "scatter"
    solves = problems.Put

    def plan(self, problem: problems.Put, variant: None, device: Target) -> Recipe:
        form, whole = problem.dst, strided.broadcast(problem.writes)
        loops = strided.nest(problem.output_shape, whole, whole)
        data = chain([walk(INPUT, form, *loops.sources)], [])
        copy = elementwise_launch(device, loops, form, data, form.dtype in EXACT_DTYPES)
        return recipe(device.threads, [copy, _indexed_launch(device, problem, True, problem.kind)])


class TopK(_Indexing[problems.TopK]):
    name = "top_k"
    solves = problems.TopK

    def plan(self, problem: problems.TopK, variant: None, device: Target) -> Recipe:
        outer, length, inner = problem.input_shape
        per_task = round_up(ceil_div(TASK_VALUES, length), min(inner, device.lanes))
        arguments = {
            "src": INPUT,
            "dtype": problem.src.dtype,
            "dst": OUTPUT,
            "length": length,
            "inner": inner,
            "k": problem.output_shape[1],
            "lines": outer * inner,
            "per_task": per_task,
            "largest": problem.largest,
            "prefers_last": problem.prefers_last,
        }
        return self._recipe(device, problem, "top_k", arguments, ceil_div(outer * inner, per_task))
