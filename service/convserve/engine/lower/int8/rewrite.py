"""Finds which tensors lie on a grid, and computes their codes from other codes.

Every task keeps a version on real numbers beside its version on codes, and pruning drops the one
that nothing needs. So any task may sit between two roundings.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Hashable, Sequence
from dataclasses import fields, replace
from typing import NamedTuple

import numpy as np

from convserve.checks import Array
from convserve.engine.lower.int8.layers import integer_layer
from convserve.engine.lower.int8.tables import fuse_tables
from convserve.engine.lower.pruning import prune
from convserve.ir.constants import Constants
from convserve.ir.functions import IDENTITY
from convserve.ir.graph import Task, Value
from convserve.ir.problems import (
    Convolve,
    Elementwise,
    MatMul,
    Pool,
    Problem,
    Resize,
    StridedCopy,
    View,
)
from convserve.ir.problems.elementwise import Instruction, Literal
from convserve.ir.problems.quantised import (
    Coding,
    Combine,
    Lookup,
    QuantisedMatMul,
    QuantisedPool,
    QuantisedResize,
    Round,
)
from convserve.ir.quantisation import CODES, Grid, coded
from convserve.ir.tensors import Tensor

_DEEPEST = 8  # tasks that a rounding moves back through, and tables that a function looks back on
_LARGEST_FACTOR = 2.0**14  # then a product of two codes stays in int32 when it is scaled
_LARGEST_WINDOW = 2**23  # pixels whose codes add up in int32
_LONGEST_PRODUCT = 2**31 // 255**2  # and terms whose products do


class _Codes(NamedTuple):
    value: Value
    grid: Grid


def use_integers(tasks: Sequence[Task], results: Collection[Value]) -> list[Task]:
    if not any(isinstance(task.problem, Round) for task in tasks):
        return list(tasks)
    rewriter = _Rewriter(tasks, results)
    for task in tasks:
        rewriter.add(task)
    return fuse_tables(prune(rewriter.tasks, results), results)


def _only_moves(problem: Problem) -> bool:
    """Whether rounding its inputs gives the same as rounding its result."""
    if isinstance(problem, Pool):
        return problem.kind == "max"
    if isinstance(problem, Resize):
        return problem.nearest
    return isinstance(problem, View | StridedCopy) and problem.writes.is_real


def _on_codes(problem: Problem) -> Problem:
    kinds: dict[type[Problem], type[Problem]] = {
        MatMul: QuantisedMatMul,
        Pool: QuantisedPool,
        Resize: QuantisedResize,
    }
    given = {it.name: getattr(problem, it.name) for it in fields(problem)}
    given["reads"] = tuple(coded(it.shape) for it in problem.reads)
    given["writes"] = coded(problem.output_shape)
    return kinds.get(type(problem), type(problem))(**given)


def _with_coding(coding: Coding, before: Constants | None = None) -> Constants:
    key = before and before.key, *(it.tobytes() for it in coding)
    nbytes = sum(it.nbytes for it in coding) + (before.nbytes if before else 0)
    return Constants(key, nbytes, lambda: [*(before.load() if before else ()), *coding])


class _Rewriter:
    def __init__(self, tasks: Sequence[Task], results: Collection[Value]) -> None:
        self.tasks: list[Task] = []
        self._made = {task.writes: task for task in tasks}
        # Roundings to one grid count as one reader.
        self._readers: dict[Value, set[Hashable]] = defaultdict(set)
        for task in tasks:
            for value in task.reads:
                reader = task.problem.grid if isinstance(task.problem, Round) else task.writes
                self._readers[value].add(reader)
        for value in results:
            self._readers[value].add(None)
        self._codes: dict[Value, _Codes] = {}  # of the real tensors that lie on a grid
        # Of those that are a function of some codes: what each code gives. The latest come last.
        self._levels: dict[Value, dict[Value, Array]] = {}
        self._rounded: dict[tuple[Value, Grid], Value] = {}
        self._scales: dict[Grid, tuple[Value, Tensor]] = {}  # of the grids that are not uniform

    def add(self, task: Task) -> None:
        problem = task.problem
        if isinstance(problem, Round):
            self._add_rounding(task, problem.grid)
        elif moved := self._moved_on_own_grid(task):
            self._note(task, moved, {})
        elif product := self._product(task, None):
            self.tasks.append(product)
        elif not self._add_real_layer(task):
            self.tasks.append(task)
            if isinstance(problem, Elementwise):
                self._trace(task, problem)

    def _add_rounding(self, task: Task, grid: Grid) -> None:
        levels = {}
        if grid.is_uniform:
            known = self._levels.get(task.reads[0], {}).items()
            levels = {source: grid.levels[grid.codes(given)] for source, given in known}
        else:
            self._scales[grid] = task.reads[1], task.problem.reads[1]
        codes = self._round(task.node, task.reads[0], task.problem.reads[0], grid, _DEEPEST)
        self._note(task, _Codes(codes, grid), levels)

    def _note(self, task: Task, codes: _Codes, levels: dict[Value, Array]) -> None:
        """That the task's result has these codes, from which its real numbers now come."""
        grid, real = codes.grid, task.problem.writes
        self._codes[task.writes] = codes
        if grid.is_uniform:
            self._levels[task.writes] = dict(
                [*levels.items(), (codes.value, grid.levels)][-_DEEPEST:]
            )
        values, tensors, scale = self._with_scale(codes.value, coded(real.shape), grid)
        chain = [Instruction("subtract", (0, Literal(grid.zero)))] if grid.zero else []
        chain.append(Instruction("multiply", (len(values) if chain else 0, scale)))
        problem = Elementwise(reads=tensors, writes=real, chain=tuple(chain))
        self.tasks.append(Task(task.node, problem, values, task.writes))

    def _with_scale(
        self, value: Value, tensor: Tensor, grid: Grid
    ) -> tuple[tuple[Value, ...], tuple[Tensor, ...], int | Literal]:
        """A chain's inputs, and its operand for the grid's scale."""
        if grid.is_uniform:
            return (value,), (tensor,), Literal(grid.scales[0])
        return (value, self._scales[grid][0]), (tensor, self._scales[grid][1]), 1

    def _trace(self, task: Task, problem: Elementwise) -> None:
        known = [self._levels.get(value, {}) for value in task.reads]
        shapes = {tensor.shape for tensor in (*problem.reads, problem.writes)}
        if known and len(shapes) == 1 and not problem.integer:
            flat = replace(problem, reads=(Tensor(CODES.shape),) * len(known))
            with np.errstate(all="ignore"):
                self._levels[task.writes] = {
                    source: flat.run_chain([it[source] for it in known]).astype(np.float32)
                    for source in known[0]
                    if all(source in it for it in known)
                }

    def _emit(
        self,
        node: str,
        problem: Problem,
        reads: Sequence[Value],
        constants: Constants | None = None,
    ) -> Value:
        value = node, "codes", len(self.tasks)
        self.tasks.append(Task(node, problem, tuple(reads), value, constants))
        return value

    def _looked_up(self, node: str, codes: Value, tensor: Tensor, table: Array) -> Value:
        if np.array_equal(table, CODES):
            return codes
        problem = Lookup(reads=(coded(tensor.shape),), writes=coded(tensor.shape))
        return self._emit(node, problem, [codes], _with_coding(Coding.of(table=table)))

    def _round(self, node: str, value: Value, tensor: Tensor, grid: Grid, depth: int) -> Value:
        """The codes of a real tensor."""
        if (value, grid) in self._rounded:
            return self._rounded[value, grid]
        codes = None
        if value in self._codes and self._codes[value].grid == grid:
            codes = self._codes[value].value
        elif grid.is_uniform and (known := self._levels.get(value)):
            source = next(reversed(known))
            codes = self._looked_up(node, source, tensor, grid.codes(known[source]))
        elif depth and self._is_private(value):
            codes = self._made_as_codes(self._made[value], grid, depth - 1)
        if codes is None:
            values, tensors, scale = self._with_scale(value, tensor, grid)
            chain = [Instruction("divide", (0, scale))]
            if grid.zero:  # storing a code rounds and saturates
                chain.append(Instruction("round", (len(values),)))
                chain.append(Instruction("add", (len(values) + 1, Literal(grid.zero))))
            problem = Elementwise(reads=tensors, writes=coded(tensor.shape), chain=tuple(chain))
            codes = self._emit(node, problem, values)
        self._rounded[value, grid] = codes
        return codes

    def _is_private(self, value: Value) -> bool:
        return value in self._made and len(self._readers[value]) == 1

    def _made_as_codes(self, task: Task, grid: Grid, depth: int) -> Value:
        """None if the task cannot make its result's codes by itself."""
        problem, given = task.problem, [self._codes.get(value) for value in task.reads]
        inputs = [it for it in given if it and it.grid.is_uniform]
        function = problem.activation if isinstance(problem, Convolve | Elementwise) else None
        if function and function.bounds:
            low, high = (np.unique(grid.codes(bound)) for bound in function.bounds)
            if low.size > 1 or high.size > 1:
                return None
            codes = None
            if isinstance(problem, Elementwise):
                codes = self._round(task.node, task.reads[0], problem.writes, grid, depth)
            elif given[0] and (layer := integer_layer(task, given[0].grid, grid)):
                codes = self._emit(task.node, layer[0], [given[0].value], layer[1])
            return codes and self._looked_up(
                task.node, codes, problem.writes, CODES.clip(low, high)
            )
        if not grid.is_uniform:
            return None
        if _only_moves(problem):
            if not all(self._levels.get(it) or self._is_private(it) for it in task.reads):
                return None
            pairs = zip(task.reads, problem.reads, strict=True)
            return self._moved(
                task, [self._round(task.node, *it, grid, depth) for it in pairs], grid
            )
        if len(inputs) < len(given):
            return None
        if product := self._product(task, grid):
            return self._emit(task.node, product.problem, product.reads, product.constants)
        if isinstance(problem, Elementwise):
            return self._combined(task.node, problem, inputs, grid)
        small = (
            isinstance(problem, Pool)
            and problem.kind != "min"
            and math.prod(problem.kernel) <= _LARGEST_WINDOW
        )
        if small or (isinstance(problem, Resize) and problem.bilinear):
            ((codes, source),) = inputs
            factor = min(source.scales[0] / grid.scales[0], 1e30)
            coding = _with_coding(
                Coding.of((source.zero, 0, grid.zero), (factor, 0)), task.constants
            )
            return self._emit(task.node, _on_codes(problem), [codes], coding)
        return None

    def _moved_on_own_grid(self, task: Task) -> _Codes | None:
        inputs = [self._codes[value] for value in task.reads if value in self._codes]
        grids = {it.grid for it in inputs}
        if len(inputs) < len(task.reads) or len(grids) != 1 or not _only_moves(task.problem):
            return None
        grid, fill = grids.pop(), getattr(task.problem, "fill", None)
        if not grid.is_uniform or (fill is not None and fill not in grid.levels):
            return None
        return _Codes(self._moved(task, [it.value for it in inputs], grid), grid)

    def _moved(self, task: Task, inputs: Sequence[Value], grid: Grid) -> Value:
        problem = _on_codes(task.problem)
        if isinstance(problem, StridedCopy) and problem.fill is not None:
            problem = replace(problem, fill=float(grid.codes(problem.fill)[0]))
        if isinstance(problem, View | StridedCopy):
            return self._emit(task.node, problem, inputs)
        return self._emit(task.node, problem, inputs, _with_coding(Coding.of(), task.constants))

    def _combined(
        self, node: str, chain: Elementwise, given: Sequence[_Codes], grid: Grid
    ) -> Value:
        (function, operands, *_), *rest = chain.chain
        if rest or function not in ("add", "subtract", "multiply") or set(operands) != {0, 1}:
            return None
        whole, signs = chain.output_shape, [1, 1]
        signs[operands.index(0) ^ 1] = -1 if function == "subtract" else 1
        order = (0, 1) if chain.reads[0].shape == whole else (1, 0)
        first, second = (chain.reads[at].shape for at in order)
        by_channel = len(whole) == 4 and second[1:] == (whole[1], 1, 1)
        factors = [signs[at] * given[at].grid.scales[0] / grid.scales[0] for at in order]
        if function == "multiply":
            factors = [factors[0] * given[order[1]].grid.scales[0], 0]
        fits = max(map(abs, factors)) <= _LARGEST_FACTOR
        if first != whole or not (second == whole or by_channel) or not fits:
            return None
        problem = Combine(
            reads=(coded(first), coded(second)),
            writes=coded(whole),
            multiply=function == "multiply",
        )
        coding = Coding.of([*(given[at].grid.zero for at in order), grid.zero], factors)
        return self._emit(node, problem, [given[at].value for at in order], _with_coding(coding))

    def _product(self, task: Task, target: Grid | None) -> Task | None:
        """Of two matrices of codes. With no `target` it writes real numbers."""
        problem, given = task.problem, (self._codes.get(value) for value in task.reads)
        inputs = [it for it in given if it and it.grid.is_uniform]
        if (
            not isinstance(problem, MatMul)
            or len(inputs) < 2
            or problem.sizes[1] > _LONGEST_PRODUCT
        ):
            return None
        factor = problem.scale * math.prod(it.grid.scales[0] for it in inputs)
        factor /= target.scales[0] if target else 1
        if not 1e-30 < abs(factor) < 1e28:
            return None
        zeros = *(it.grid.zero for it in inputs), target.zero if target else 0
        on_codes = _on_codes(replace(problem, scale=1.0))
        return task._replace(
            problem=on_codes if target else replace(on_codes, writes=problem.writes),
            reads=tuple(it.value for it in inputs),
            constants=_with_coding(Coding.of(zeros, (factor, 0))),
        )

    def _add_real_layer(self, task: Task) -> bool:
        """A convolution of codes whose result is not rounded, or not yet known to be."""
        if not (isinstance(task.problem, Convolve) and (x := self._codes.get(task.reads[0]))):
            return False
        if (layer := integer_layer(task, x.grid, None)) is None:
            return False
        function, real = task.problem.activation, task.problem.writes
        if function == IDENTITY:
            self.tasks.append(Task(task.node, layer[0], (x.value,), task.writes, layer[1]))
        else:
            sums = self._emit(task.node, layer[0], [x.value], layer[1])
            chain = (Instruction(function.kind, (0,), function.alpha, function.beta),)
            problem = Elementwise(reads=(real,), writes=real, chain=chain)
            self.tasks.append(Task(task.node, problem, (sums,), task.writes))
        return True
