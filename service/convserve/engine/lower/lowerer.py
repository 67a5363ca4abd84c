"""Lowers one pipeline at size after size. Text readers send a new width with nearly every call."""

from collections.abc import Sequence
from typing import NamedTuple

from convserve.engine.lower.lowering import lower
from convserve.engine.lower.signature import Signature
from convserve.ir.graph import Graph, Origin
from convserve.model.pipeline import Pipeline
from convserve.tracing.formula import Formula, formula_of

_FEWEST_TASKS = 8  # fewer are quick to lower, and get a search of their own at each size
_MOST_FORMULAS = 6
_OPEN = -1  # in a pattern, the length of an axis that varies


class _Traced(NamedTuple):
    pattern: Signature
    formula: Formula[Graph]


class Lowerer:
    """Once sizes vary it traces a lowering, whose formula then gives the Graphs. For one thread."""

    def __init__(self, pipeline: Pipeline, precision: str) -> None:
        self._pipeline, self._precision = pipeline, precision
        self._traced: list[_Traced] = []
        self._pattern: Signature | None = None  # that the latest signatures have in common
        # Tracing costs a few lowerings, so each waits for twice as many as the last. Only an image
        # stage depends on a frame's size, which makes that trace cheap.
        self._lowerings, self._due = 0, 1 if pipeline.image_stages else 3

    def __call__(self, signature: Signature) -> Graph:
        for pattern, formula in self._traced:
            if _common(pattern, signature) == pattern and (
                graph := _instance(formula, _lengths(pattern, signature))
            ):
                return graph
        graph = lower(self._pipeline, signature, self._precision)
        self._pattern = pattern = self._widened(signature)
        self._lowerings += 1
        if self._lowerings < self._due or len(graph.tasks) < _FEWEST_TASKS or pattern == signature:
            return graph
        self._due = 2 * self._lowerings
        return self._trace(pattern, _lengths(pattern, signature), graph) or graph

    def _widened(self, signature: Signature) -> Signature:
        frames = self._pipeline.image_stages
        inputs = (
            it._replace(shape=(it.shape[0], _OPEN, _OPEN)) if item.name in frames else it
            for item, it in zip(self._pipeline.inputs, signature.inputs, strict=True)
        )
        pattern = signature._replace(inputs=tuple(inputs))
        return (self._pattern and _common(self._pattern, pattern)) or pattern

    def _trace(self, pattern: Signature, lengths: tuple[int, ...], plain: Graph) -> Graph | None:
        def lowered(traced: Sequence[int]) -> Graph:
            graph = lower(self._pipeline, _filled(pattern, traced), self._precision)
            _ = graph.operations  # so that the formula works it out too
            return graph

        formula = formula_of(lowered, lengths)
        graph = formula and _instance(formula, lengths)
        if not (formula and graph and _work(graph) == _work(plain)):
            return None
        self._traced = [_Traced(pattern, formula), *self._traced][:_MOST_FORMULAS]
        return graph


def _instance(formula: Formula[Graph], lengths: tuple[int, ...]) -> Graph | None:
    if graph := formula(lengths):
        vars(graph)["origin"] = Origin(formula, lengths)
    return graph


def _work(graph: Graph) -> object:
    return (
        graph.input_ports,
        graph.output_ports,
        [it._replace(constants=None) for it in graph.tasks],
    )


def _common(one: Signature, other: Signature) -> Signature | None:
    """The pattern that fits both, if they differ in nothing but lengths."""
    inputs = []
    for mine, theirs in zip(one.inputs, other.inputs, strict=True):
        if len(mine.shape) != len(theirs.shape) or mine.form != theirs.form:
            return None
        shape = (a if a == b else _OPEN for a, b in zip(mine.shape, theirs.shape, strict=True))
        inputs.append(mine._replace(shape=tuple(shape)))
    return one._replace(inputs=tuple(inputs)) if one[1:] == other[1:] else None


def _lengths(pattern: Signature, signature: Signature) -> tuple[int, ...]:
    pairs = zip(pattern.inputs, signature.inputs, strict=True)
    return tuple(n for a, b in pairs for it, n in zip(a.shape, b.shape, strict=True) if it == _OPEN)


def _filled(pattern: Signature, lengths: Sequence[int]) -> Signature:
    given = iter(lengths)
    inputs = (
        it._replace(shape=tuple(next(given) if n == _OPEN else n for n in it.shape))
        for it in pattern.inputs
    )
    return pattern._replace(inputs=tuple(inputs))
