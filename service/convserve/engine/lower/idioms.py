"""Finds the activations that exporters spell out, such as x * sigmoid(x), and names them."""

import math
from collections import Counter
from collections.abc import Collection, Sequence

from convserve.ir.graph import Task, Value
from convserve.ir.problems import Elementwise
from convserve.ir.problems.elementwise import Instruction, Literal

_DEEPEST = 3  # multiplications in one product


def name_idioms(tasks: Sequence[Task], results: Collection[Value]) -> list[Task]:
    """The steps that an idiom replaces are left for pruning."""
    terms = _Terms(tasks, results)
    return [named for task in tasks for named in terms.named(task)]


class _Terms:
    """Single-instruction tasks on real numbers, read as expressions."""

    def __init__(self, tasks: Sequence[Task], results: Collection[Value]) -> None:
        self._readers = Counter([*results, *(value for task in tasks for value in task.reads)])
        self._made: dict[Value, tuple[Instruction, list[Value]]] = {}
        for task in tasks:
            problem = task.problem
            if isinstance(problem, Elementwise) and problem.writes.is_real and not problem.integer:
                (it,) = problem.chain
                values = [at if isinstance(at, Literal) else task.reads[at] for at in it.operands]
                self._made[task.writes] = it, values

    def named(self, task: Task) -> list[Task]:
        coefficient, factors = self._factors(task.writes, _DEEPEST)
        for x, gate in (factors, factors[::-1]) if len(factors) == 2 else ():
            if found := self._gate(gate, x):
                return _rewritten(task, x, found[0], coefficient * found[1])
        return [task]

    def _operands(self, value: Value, function: str) -> list[Value]:
        made = self._made.get(value)
        return made[1] if made and made[0].function == function else []

    def _factors(self, value: Value, depth: int) -> tuple[float, list[Value]]:
        """A product's number and its tensors. It looks into factors that nothing else reads."""
        if isinstance(value, Literal):
            return value.value, []
        parts = self._operands(value, "multiply")
        match self._operands(value, "divide"):
            case [top, Literal(bottom)] if bottom:
                parts = [top, Literal(1 / bottom)]
        if not parts or not depth or (depth < _DEEPEST and self._readers[value] > 1):
            return 1.0, [value]
        (a, left), (b, right) = (self._factors(part, depth - 1) for part in parts)
        return a * b, left + right

    def _plus(self, value: Value, number: float) -> Value:
        """The x of `x + number`, or None."""
        operands = self._operands(value, "add")
        others = [it for it in operands if it != Literal(number)]
        return others[0] if len(others) == 1 else None

    def _gate(self, gate: Value, x: Value) -> tuple[str, float] | None:
        """The activation f and the number k for which x * gate is k * f(x)."""
        if gate not in self._made:
            return None
        (function, _, alpha, beta), (inner, *_) = self._made[gate]
        if function == "sigmoid" and inner == x:
            return "silu", 1
        if function == "hard_sigmoid" and inner == x and _close(alpha, 1 / 6) and beta == 0.5:
            return "hard_swish", 1
        if (function, alpha, beta) == ("clip", 0, 6) and self._plus(inner, 3) == x:
            return "hard_swish", 6
        if function == "tanh" and self._operands(inner, "softplus") == [x]:
            return "mish", 1
        for argument in self._operands(self._plus(gate, 1), "erf"):
            scale, factors = self._factors(argument, _DEEPEST)
            if factors == [x] and _close(scale, math.sqrt(0.5)):
                return "gelu", 2
        return None


def _close(a: float, b: float) -> bool:
    return math.isclose(a, b, rel_tol=3e-7)  # as near as float32 constants can say


def _rewritten(task: Task, x: Value, function: str, scale: float) -> list[Task]:
    tensor = task.problem.writes

    def step(source: Value, instruction: Instruction, writes: Value) -> Task:
        problem = Elementwise(reads=(tensor,), writes=tensor, chain=(instruction,))
        return Task(task.node, problem, (source,), writes)

    activation = Instruction(function, (0,))
    if _close(scale, 1):
        return [step(x, activation, task.writes)]
    between, scaling = (task.writes, function), Instruction("multiply", (0, Literal(scale)))
    return [step(x, activation, between), step(between, scaling, task.writes)]
