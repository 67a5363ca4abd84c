"""Ops that move values without changing them. Each means what its ONNX namesake means."""

import math
from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from convserve import checks
from convserve.checks import Array, Shape
from convserve.errors import InvalidArgument, invalid
from convserve.ir.access import Access, Span
from convserve.ir.builder import Builder, Operand
from convserve.ops.base import Batch, Moving, Op, with_length
from convserve.ops.sizes import Size, checked_sizes, resolved


@dataclass(frozen=True)
class Concat(Moving):
    tag = "concat"
    arity = None

    axis: int = 1

    def __post_init__(self) -> None:
        self._keep(axis=checks.whole("axis", self.axis))

    def output_shape(self, *inputs: Shape) -> Shape:
        first = inputs[0]
        axis = checks.axis_of(self.axis, first)
        for shape in inputs:
            if len(shape) != len(first) or with_length(shape, axis, first[axis]) != first:
                raise InvalidArgument(
                    f"shapes {list(first)} and {list(shape)} differ on an axis other than {axis}."
                )
        return with_length(first, axis, sum(shape[axis] for shape in inputs))

    def batched(self, batch: Batch) -> Op | None:
        return self if batch.spares(self.axis) else None

    def lower(self, graph: Builder, *inputs: Operand) -> Operand:
        shape = self.output_shape(*(it.shape for it in inputs))
        axis, starts, parts = self.axis % len(shape), [0] * len(shape), []
        for x in inputs:
            parts.append((x, Access.box(shape, starts, x.shape)))
            starts[axis] += x.shape[axis]
        return graph.assemble(shape, parts)

    def reference(self, *inputs: Array) -> Array:
        return np.concatenate(inputs, self.axis)


class _Cut(Moving):
    @abstractmethod
    def spans(self, shape: Shape) -> list[Span]:
        """The indices kept on every axis."""

    def output_shape(self, *inputs: Shape) -> Shape:
        return tuple(span.length for span in self.spans(inputs[0]))

    def batched(self, batch: Batch) -> Op | None:
        rows, *rest = batch.inputs[0]
        whole = (self.spans((n, *rest))[0] == (0, n, 1) for n in (rows, rows * batch.calls))
        return self if all(whole) else None

    def lower(self, graph: Builder, *inputs: Operand) -> Operand:
        (x,) = inputs
        for axis, span in enumerate(self.spans(x.shape)):
            x = graph.slice(x, axis, span)
        return x

    def reference(self, *inputs: Array) -> Array:
        (x,) = inputs
        for axis, (start, length, step) in enumerate(self.spans(x.shape)):
            x = x[(*[slice(None)] * axis, slice(start, None, step))][
                (*[slice(None)] * axis, slice(length))
            ]
        return x


def _span(length: int, start: int, end: int, step: int) -> Span:
    """Clamped as ONNX clamps it. Going down, an end of -1 lies before the first value."""
    start, end = (it + length if it < 0 else it for it in (start, end))
    last = length if step > 0 else length - 1
    start, end = min(max(start, 0), last), min(max(end, 0 if step > 0 else -1), last)
    return Span(start, max(0, -((start - end) // step)), step)


@dataclass(frozen=True)
class Slice(_Cut):
    """`x[start:end:step]` on each of `axes` (by default the first ones)."""

    tag = "slice"

    starts: tuple[Size, ...]
    ends: tuple[Size, ...]
    axes: tuple[int, ...] = ()
    steps: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        starts = checked_sizes("starts", self.starts)
        self._keep(
            starts=starts,
            ends=checked_sizes("ends", self.ends),
            axes=checks.wholes("axes", self.axes) or tuple(range(len(starts))),
            steps=checks.wholes("steps", self.steps) or (1,) * len(starts),
        )
        for name in ("ends", "axes", "steps"):
            if len(getattr(self, name)) != len(starts):
                raise invalid(name, getattr(self, name), f"{len(starts)} items, like starts")
        if 0 in self.steps:
            raise invalid("steps", self.steps, "no zero")

    def spans(self, shape: Shape) -> list[Span]:
        axes = [checks.axis_of(axis, shape) for axis in self.axes]
        if len(set(axes)) < len(axes):
            raise invalid("axes", self.axes, "each axis once")
        kept = [Span(0, length) for length in shape]
        bounds = zip(axes, resolved(self.starts), resolved(self.ends), self.steps, strict=True)
        for axis, start, end, step in bounds:
            kept[axis] = _span(shape[axis], start, end, step)
        return kept


@dataclass(frozen=True)
class Split(_Cut):
    """Piece `index` of an axis cut into `parts`; the last piece may be shorter."""

    tag = "split"

    parts: int
    index: int
    axis: int = 1

    def __post_init__(self) -> None:
        parts = checks.whole("parts", self.parts, 1)
        index = checks.whole("index", self.index, 0, parts - 1)
        self._keep(parts=parts, index=index, axis=checks.whole("axis", self.axis))

    def spans(self, shape: Shape) -> list[Span]:
        axis = checks.axis_of(self.axis, shape)
        each = -(-shape[axis] // self.parts)
        kept = [Span(0, length) for length in shape]
        kept[axis] = _span(shape[axis], self.index * each, (self.index + 1) * each, 1)
        return kept


@dataclass(frozen=True)
class Pad(Moving):
    """Surrounds a tensor with `value`: `before` and `after` hold a count for every axis."""

    tag = "pad"

    before: tuple[Size, ...]
    after: tuple[Size, ...]
    value: float = 0.0

    def __post_init__(self) -> None:
        self._keep(
            before=checked_sizes("before", self.before),
            after=checked_sizes("after", self.after),
            value=checks.real("value", self.value, finite=False),
        )

    def output_shape(self, *inputs: Shape) -> Shape:
        before, after = resolved(self.before), resolved(self.after)
        for name, counts in (("before", before), ("after", after)):
            if len(counts) != len(inputs[0]) or min(counts, default=0) < 0:
                raise invalid(name, counts, f"0 or more for each axis of {list(inputs[0])}")
        return tuple(map(sum, zip(before, inputs[0], after, strict=True)))

    def batched(self, batch: Batch) -> Op | None:
        return self if self.before[0] == self.after[0] == 0 else None

    def lower(self, graph: Builder, *inputs: Operand) -> Operand:
        (x,) = inputs
        shape = self.output_shape(x.shape)
        if shape == x.shape:
            return x
        place = Access.box(shape, resolved(self.before), x.shape)
        return graph.assemble(shape, [(x, place)], self.value)

    def reference(self, *inputs: Array) -> Array:
        (x,) = inputs
        y = np.full(self.output_shape(x.shape), self.value, x.dtype)
        y[(*(slice(at, at + n) for at, n in zip(resolved(self.before), x.shape, strict=True)),)] = x
        return y


class _Reshaping(Moving):
    def batched(self, batch: Batch) -> Op | None:
        """Row-major order keeps each call's values in one run."""
        rows, *rest = self.output_shape(*batch.inputs)
        return Reshape((rows * batch.calls, *rest))

    def lower(self, graph: Builder, *inputs: Operand) -> Operand:
        return graph.reshape(inputs[0], self.output_shape(inputs[0].shape))

    def reference(self, *inputs: Array) -> Array:
        return inputs[0].reshape(self.output_shape(inputs[0].shape))


@dataclass(frozen=True)
class Flatten(_Reshaping):
    """To two axes: those before `axis`, and the rest."""

    tag = "flatten"

    axis: int = 1

    def __post_init__(self) -> None:
        self._keep(axis=checks.whole("axis", self.axis))

    def output_shape(self, *inputs: Shape) -> Shape:
        shape = inputs[0]
        axis = self.axis if self.axis == len(shape) else checks.axis_of(self.axis, shape)
        return math.prod(shape[:axis]), math.prod(shape[axis:])


@dataclass(frozen=True)
class Reshape(_Reshaping):
    """In `shape`, 0 keeps the input's length on that axis and -1 takes what is left."""

    tag = "reshape"

    shape: tuple[Size, ...]

    def __post_init__(self) -> None:
        self._keep(shape=checked_sizes("shape", self.shape))

    def output_shape(self, *inputs: Shape) -> Shape:
        source, wanted = inputs[0], resolved(self.shape)
        if 0 in source:  # on the host, where a length of 0 means what it says
            known, have = (math.prod(filter(None, it)) for it in (wanted, source))
            return tuple((have // -known if 0 in wanted else 0) if n == -1 else n for n in wanted)
        lengths = [source[i] if n == 0 and i < len(source) else n for i, n in enumerate(wanted)]
        if lengths.count(-1) == 1 and 0 not in lengths:
            lengths[lengths.index(-1)] = math.prod(source) // -math.prod(lengths)
        if min(lengths, default=1) < 1 or math.prod(lengths) != math.prod(source):
            raise invalid("shape", wanted, f"one with as many values as {list(source)}")
        return tuple(lengths)


@dataclass(frozen=True)
class Transpose(Moving):
    """Output axis i is input axis `order[i]`."""

    tag = "transpose"

    order: tuple[int, ...]

    def __post_init__(self) -> None:
        self._keep(order=checks.wholes("order", self.order))
        if sorted(self.order) != list(range(len(self.order))):
            raise invalid("order", self.order, "each axis once, counted from 0")

    def output_shape(self, *inputs: Shape) -> Shape:
        if len(self.order) != len(inputs[0]):
            raise invalid("order", self.order, f"an item for each axis of {list(inputs[0])}")
        return tuple(inputs[0][axis] for axis in self.order)

    def batched(self, batch: Batch) -> Op | None:
        return self if self.order[0] == 0 else None

    def lower(self, graph: Builder, *inputs: Operand) -> Operand:
        return inputs[0].transposed(self.order)

    def reference(self, *inputs: Array) -> Array:
        return inputs[0].transpose(self.order)
