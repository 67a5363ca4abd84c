"""Gathers and scatters. Each means what its ONNX namesake means."""

import math
from dataclasses import dataclass

import numpy as np

from convserve import checks
from convserve.checks import Array, Shape
from convserve.errors import InvalidArgument, invalid
from convserve.ir import problems
from convserve.ir.access import Access, Span
from convserve.ir.builder import Builder, Operand
from convserve.ir.graph import IndexCheck, Port
from convserve.ir.problems.indexing import put
from convserve.ir.problems.reduce import REDUCTIONS
from convserve.ir.tensors import EXACT_DTYPES
from convserve.ops.base import Batch, Op, common_type, with_length
from convserve.ops.top_k import around


def check_indices(indices: Array, length: int) -> None:
    if indices.size and (indices.min() < -length or indices.max() >= length):
        outside = indices[(indices < -length) | (indices >= length)]
        raise invalid("an index", int(outside[0]), f"one within the axis's {length}")


def _checked(graph: Builder, indices: Operand, length: int) -> Operand:
    """Constants are checked now, and computed indices after each call."""
    source = graph.producers.get(indices.value)
    if (
        source
        and isinstance(source.problem, problems.TopK)
        and source.problem.input_shape[1] <= length
    ):
        return indices
    own = graph.stored(indices.seen(indices.access.compacted()))
    if own.value in graph.constants:
        check_indices(graph.constants[own.value].load()[0], length)
    else:
        graph.index_checks.append(IndexCheck(graph.node, Port(own.value, own.tensor), length))
    return own.broadcast(indices.shape)


def take(graph: Builder, data: Operand, indices: Operand) -> Operand:
    """Both have three axes, as `problems.Take` says."""
    shape = with_length(data.shape, 1, indices.shape[1])
    return graph.emit(problems.Take, [data, _unrepeated(indices)], shape, data.dtype)


def _unrepeated(indices: Operand) -> Operand:
    outer, _, inner = indices.access.compacted().axes
    return indices.seen(indices.access._replace(axes=(outer, indices.access.axes[1], inner)))


def _flat_indices(graph: Builder, indices: Operand, lengths: Shape) -> Operand:
    """Tuples along the last axis, as indices into their axes flattened."""
    total = None
    for axis, length in enumerate(lengths):
        part = _checked(graph, graph.slice(indices, len(indices.shape) - 1, Span(axis, 1)), length)
        if len(lengths) > 1:
            part = graph.apply("modulo", part, length)
        total = graph.apply("add", graph.apply("multiply", total, length), part) if total else part
    assert total is not None
    return total


class _Indexing(Op):
    """Reads data and indices; a scatter then reads its updates."""

    def output_type(self, *inputs: str) -> str:
        common_type(inputs[1:2], ("int32", "int64"))
        return common_type(inputs[::2], ("float32", *EXACT_DTYPES))


@dataclass(frozen=True)
class Gather(_Indexing):
    tag = "gather"
    arity = 2
    axis: int = 0

    def __post_init__(self) -> None:
        self._keep(axis=checks.whole("axis", self.axis))

    def output_shape(self, *inputs: Shape) -> Shape:
        (data, indices), axis = inputs, checks.axis_of(self.axis, inputs[0])
        return *data[:axis], *indices, *data[axis + 1 :]

    def batched(self, batch: Batch) -> Op | None:
        """Not with indices of the calls' own, where one call's mistake would fail them all."""
        return self if batch.spares(self.axis) and not batch.stacked[1] else None

    def lower(self, graph: Builder, *inputs: Operand) -> Operand:
        data, indices = inputs
        lines = around(data.shape, self.axis % len(data.shape))
        flat = graph.reshape(_checked(graph, indices, lines[1]), (1, math.prod(indices.shape), 1))
        taken = take(graph, graph.reshape(data, lines), flat)
        return graph.reshape(taken, self.output_shape(data.shape, indices.shape))

    def reference(self, *inputs: Array) -> Array:
        data, indices = inputs
        check_indices(indices, data.shape[self.axis])
        return np.asarray(data.take(indices, self.axis))


@dataclass(frozen=True)
class GatherElements(Gather):
    tag = "gather_elements"

    def output_shape(self, *inputs: Shape) -> Shape:
        return _elements_shape(inputs[0], inputs[1], self.axis)

    def batched(self, batch: Batch) -> Op | None:
        return None

    def lower(self, graph: Builder, *inputs: Operand) -> Operand:
        lines = _as_lines(graph, inputs[0], inputs[1], self.axis)
        return graph.reshape(take(graph, *lines), inputs[1].shape)

    def reference(self, *inputs: Array) -> Array:
        data, indices = inputs
        return np.asarray(data[_element_places(data, indices, self.axis)])


def _elements_shape(data: Shape, indices: Shape, axis: int) -> Shape:
    axis = checks.axis_of(axis, data)
    others = (pair for at, pair in enumerate(zip(data, indices, strict=False)) if at != axis)
    if len(data) != len(indices) or any(asked > have for have, asked in others):
        expected = f"as many axes as the data's {list(data)}, and none longer but axis {axis}"
        raise invalid("the indices' shape", indices, expected)
    return indices


def _as_lines(graph: Builder, data: Operand, indices: Operand, axis: int) -> list[Operand]:
    """The data that the indices reach, and the indices, each with three axes."""
    axis %= len(data.shape)
    for at, length in enumerate(indices.shape):
        data = data if at == axis else graph.slice(data, at, Span(0, length))
    indices = _checked(graph, indices, data.shape[axis])
    return [graph.reshape(it, around(it.shape, axis)) for it in (data, indices)]


def _element_places(data: Array, indices: Array, axis: int) -> tuple[Array, ...]:
    check_indices(indices, data.shape[axis])
    places = list(np.ix_(*map(np.arange, indices.shape)))
    places[axis] = indices
    return tuple(places)


@dataclass(frozen=True)
class GatherND(_Indexing):
    tag = "gather_nd"
    arity = 2
    batch_dims: int = 0

    def __post_init__(self) -> None:
        self._keep(batch_dims=checks.whole("batch_dims", self.batch_dims, 0))

    def output_shape(self, *inputs: Shape) -> Shape:
        (data, indices), batch = inputs[:2], self.batch_dims
        if (
            len(indices) <= batch
            or indices[:batch] != data[:batch]
            or not 0 < indices[-1] <= len(data) - batch
        ):
            raise invalid("the indices' shape", indices, f"tuples that index {list(data)}")
        return *indices[:-1], *data[batch + indices[-1] :]

    def lower(self, graph: Builder, *inputs: Operand) -> Operand:
        data, indices = inputs
        taken = take(graph, *_tuples_as_lines(graph, data, indices, self.batch_dims))
        return graph.reshape(taken, self.output_shape(data.shape, indices.shape))

    def reference(self, *inputs: Array) -> Array:
        data, indices = inputs
        batch = np.ix_(*map(np.arange, indices.shape[:-1]))[: self.batch_dims]
        return np.asarray(data[(*batch, *_tuple_places(data.shape[self.batch_dims :], indices))])


def _tuples_as_lines(graph: Builder, data: Operand, indices: Operand, batch: int) -> list[Operand]:
    end = batch + indices.shape[-1]
    outer, length, inner = map(
        math.prod, (data.shape[:batch], data.shape[batch:end], data.shape[end:])
    )
    flat = _flat_indices(graph, indices, data.shape[batch:end])
    count = math.prod(flat.shape) // outer
    return [graph.reshape(data, (outer, length, inner)), graph.reshape(flat, (outer, count, 1))]


def _tuple_places(shape: Shape, indices: Array) -> tuple[Array, ...]:
    places = tuple(np.moveaxis(indices, -1, 0))
    for part, length in zip(places, shape, strict=False):
        check_indices(np.asarray(part), length)
    return places


@dataclass(frozen=True)
class ScatterND(_Indexing):
    """`reduction` is add, multiply, max or min. Without it, an index's last update stands."""

    tag = "scatter_nd"
    arity = 3
    reduction: str | None = None

    def __post_init__(self) -> None:
        if self.reduction is not None:
            checks.one_of("reduction", self.reduction, REDUCTIONS)

    def _updates_shape(self, data: Shape, indices: Shape) -> Shape:
        return GatherND().output_shape(data, indices)

    def output_shape(self, *inputs: Shape) -> Shape:
        data, indices, updates = inputs
        if updates != (wanted := self._updates_shape(data, indices)):
            raise InvalidArgument(
                f"the updates' shape is {list(updates)}; expected {list(wanted)}."
            )
        return data

    def output_type(self, *inputs: str) -> str:
        if self.reduction:
            common_type(inputs[:1], ("float32", "int32", "int64"))
        return super().output_type(*inputs)

    def _put(self, graph: Builder, data: Operand, indices: Operand, updates: Operand) -> Operand:
        given = [
            data,
            _unrepeated(indices),
            graph.reshape(updates, with_length(data.shape, 1, indices.shape[1])),
        ]
        return graph.emit(problems.Put, given, data.shape, data.dtype, kind=self.reduction)

    def lower(self, graph: Builder, *inputs: Operand) -> Operand:
        data, indices, updates = inputs
        lines, places = _tuples_as_lines(graph, data, indices, 0)
        return graph.reshape(self._put(graph, lines, places, updates), data.shape)

    def reference(self, *inputs: Array) -> Array:
        data, indices, updates = inputs
        return put(data, _tuple_places(data.shape, indices), updates, self.reduction)


@dataclass(frozen=True)
class ScatterElements(ScatterND):
    tag = "scatter_elements"
    axis: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._keep(axis=checks.whole("axis", self.axis))

    def _updates_shape(self, data: Shape, indices: Shape) -> Shape:
        return _elements_shape(data, indices, self.axis)

    def lower(self, graph: Builder, *inputs: Operand) -> Operand:
        data, indices, updates = inputs
        lines, places = _as_lines(graph, data, indices, self.axis)
        reached = with_length(indices.shape, self.axis % len(data.shape), lines.shape[1])
        y = graph.reshape(self._put(graph, lines, places, updates), reached)
        if reached == data.shape:
            return y
        corner = Access.box(data.shape, [0] * len(reached), reached)
        return graph.assemble(data.shape, [(data, Access.whole(data.shape)), (y, corner)])

    def reference(self, *inputs: Array) -> Array:
        data, indices, updates = inputs
        return put(data, _element_places(data, indices, self.axis), updates, self.reduction)
