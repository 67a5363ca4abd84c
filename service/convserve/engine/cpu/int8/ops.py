"""The problems on codes other than convolution."""

import math
from collections.abc import Sequence

from convserve.checks import Array
from convserve.engine.backend import strided
from convserve.engine.backend.algorithm import P, Recipe
from convserve.engine.backend.int8 import pack_coding
from convserve.engine.backend.strided import Loops
from convserve.engine.cpu import timing
from convserve.engine.cpu.ops.base import Op
from convserve.engine.cpu.ops.loops import pieces, walk
from convserve.engine.cpu.runtime.arguments import view
from convserve.engine.cpu.runtime.launch import INPUT, OUTPUT, Buffer, Launch, packed, read, recipe
from convserve.engine.cpu.runtime.library import Fields
from convserve.engine.cpu.target import Target
from convserve.ir.access import MOST_RUNS, Walk
from convserve.ir.problems import Problem, StridedCopy, quantised
from convserve.ir.tensors import ceil_div

_PIECE_BYTES = 8192
_TASK_PIECES = 4


def _is_dense(loops: Loops) -> bool:
    return all(it.strides[-1] == 1 for it in (loops.dst, *loops.sources))


def _in_rows(loops: Loops) -> Loops:
    """Rows of one code, if there are no longer ones."""
    if _is_dense(loops):
        return loops
    dst, *sources = (Walk(it.first, (*it.strides, 1)) for it in (loops.dst, *loops.sources))
    return Loops((*loops.lengths, 1), dst, tuple(sources))


def _launch(
    device: Target, kernel: str, problem: Problem, loops: Loops, sources: Sequence[Buffer]
) -> Launch:
    loops, coded = _in_rows(loops), isinstance(problem, quantised.Coded)
    width = min(loops.lengths[-1], _PIECE_BYTES)
    cut, _ = pieces(loops.lengths, _PIECE_BYTES // width, width)
    count = math.prod(map(ceil_div, cut["lengths"], cut["piece"]))
    together = _TASK_PIECES * _PIECE_BYTES // math.prod(cut["piece"])
    arguments = {
        "loops": {**cut, "pieces_per_task": together},
        "dst": walk(OUTPUT, problem.dst, loops.dst),
        "sources": [
            walk(it, problem.dst, to) for it, to in zip(sources, loops.sources, strict=True)
        ],
        "coding": packed(0) if coded else None,
        "mapped": isinstance(problem, quantised.Coded) and problem.mapped,
    }
    return device.library.launch(kernel, arguments, ceil_div(count, together), loops.steps)


class _OnCodes(Op[P]):
    dtypes = ("uint8",)
    takes_quantised = True
    takes_pitched = True

    def pack(
        self, constants: Sequence[Array], problem: P, variant: None, device: Target
    ) -> list[Array]:
        return [pack_coding(constants), *constants[:-3]]

    def _loop_seconds(
        self, problem: P, nests: Sequence[Loops], each: float, device: Target
    ) -> float:
        """`each` is the cycles for a vector of floats' worth of codes."""
        steps = sum(it.steps for it in nests)
        rows = sum(it.steps // _in_rows(it).lengths[-1] for it in nests)
        cycles = steps * each / device.lanes + rows * device.costs.int8_run
        return timing.seconds(device, cycles, steps // (_TASK_PIECES * _PIECE_BYTES))


class Move(_OnCodes[StridedCopy]):
    name = "int8_copy"
    solves = StridedCopy

    def usable(self, problem: StridedCopy, device: Target) -> bool:
        dense = all(_is_dense(it.loops) for it in strided.copies(problem))
        return dense and problem.fill is None and problem.writes.quantisation is not None

    def cost(self, problem: StridedCopy, variant: None, device: Target) -> float:
        nests = [it.loops for it in strided.copies(problem)]
        return self._loop_seconds(problem, nests, device.costs.int8_stage / 4, device)

    def plan(self, problem: StridedCopy, variant: None, device: Target) -> Recipe:
        copies = enumerate(strided.copies(problem))
        launches = [
            _launch(device, "int8_move", problem, it.loops, [read(at)]) for at, it in copies
        ]
        return recipe(device.threads, launches)


class _Elementwise(_OnCodes[P]):
    def usable(self, problem: P, device: Target) -> bool:
        return len(_in_rows(strided.elementwise(problem)).lengths) <= MOST_RUNS

    def cost(self, problem: P, variant: None, device: Target) -> float:
        each = 2 * device.costs.int8_finish
        return self._loop_seconds(problem, [strided.elementwise(problem)], each, device)

    def _run(self, kernel: str, problem: P, device: Target) -> Recipe:
        sources = list(map(read, range(len(problem.reads))))
        launch = _launch(device, kernel, problem, strided.elementwise(problem), sources)
        return recipe(device.threads, [launch])


class Lookup(_Elementwise[quantised.Lookup]):
    name = "int8_lookup"
    solves = quantised.Lookup

    def plan(self, problem: quantised.Lookup, variant: None, device: Target) -> Recipe:
        return self._run("int8_move", problem, device)


class Combine(_Elementwise[quantised.Combine]):
    name = "int8_combine"
    solves = quantised.Combine

    def plan(self, problem: quantised.Combine, variant: None, device: Target) -> Recipe:
        return self._run("int8_multiply" if problem.multiply else "int8_add", problem, device)


class _Spatial(_OnCodes[P]):
    def usable(self, problem: P, device: Target) -> bool:
        return problem.src.layout == problem.dst.layout == "nhwc"

    def _by_rows(self, device: Target, problem: P, kernel: str, arguments: Fields) -> Recipe:
        count, channels, height, width = problem.output_shape
        images = {
            "src": view(INPUT, problem.reads[0]),
            "dst": view(OUTPUT, problem.writes),
            "channels": channels,
            "out_height": height,
            "out_width": width,
            "coding": packed(0),
        }
        tasks = count * height * ceil_div(channels, *device.library.figures("int8_slice"))
        return self._recipe(device, problem, kernel, {"images": images, **arguments}, tasks)


class Pool(_Spatial[quantised.QuantisedPool]):
    name = "int8_pool"
    solves = quantised.QuantisedPool

    def plan(self, problem: quantised.QuantisedPool, variant: None, device: Target) -> Recipe:
        names = "size", "out_size", "taps", "stride", "dilation", "pad"
        arguments = {
            "y": dict(zip(names, problem.along(0), strict=True)),
            "x": dict(zip(names, problem.along(1), strict=True)),
            "below": problem.pads[2],
            "right": problem.pads[3],
            "count_padding": problem.count_padding,
        }
        return self._by_rows(device, problem, f"int8_{problem.kind}_pool", arguments)


class Resize(_Spatial[quantised.QuantisedResize]):
    name = "int8_resize"
    solves = quantised.QuantisedResize

    def plan(self, problem: quantised.QuantisedResize, variant: None, device: Target) -> Recipe:
        rows, columns = ({"sources": packed(at), "shares": packed(at + 1)} for at in (1, 3))
        kernel = "int8_bilinear" if problem.bilinear else "int8_nearest"
        return self._by_rows(device, problem, kernel, {"rows": rows, "columns": columns})
