"""Ops that move values without changing them. Each means what its ONNX namesake means."""

import math
from dataclasses import dataclass

from convserve import checks
from convserve.checks import Shape
from convserve.errors import InvalidArgument, invalid
from convserve.model.ops.base import Op
from convserve.model.sizes import Size, checked_sizes, resolved


def _with_length(shape: Shape, axis: int, length: int) -> Shape:
    return *shape[:axis], length, *shape[axis + 1 :]


@dataclass(frozen=True)
class Concat(Op):
    tag = "concat"
    arity = None

    axis: int = 1

    def __post_init__(self) -> None:
        self._keep(axis=checks.whole("axis", self.axis))

    def output_shape(self, *inputs: Shape) -> Shape:
        first = inputs[0]
        axis = checks.axis_of(self.axis, first)
        for shape in inputs:
            if len(shape) != len(first) or _with_length(shape, axis, first[axis]) != first:
                raise InvalidArgument(
                    f"shapes {list(first)} and {list(shape)} differ on an axis other than {axis}."
                )
        return _with_length(first, axis, sum(shape[axis] for shape in inputs))


@dataclass(frozen=True)
class Slice(Op):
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

    def ranges(self, shape: Shape) -> list[range]:
        """The indices kept on every axis."""
        axes = [checks.axis_of(axis, shape) for axis in self.axes]
        if len(set(axes)) < len(axes):
            raise invalid("axes", self.axes, "each axis once")
        kept = [range(length) for length in shape]
        bounds = zip(axes, resolved(self.starts), resolved(self.ends), self.steps, strict=True)
        for axis, start, end, step in bounds:
            kept[axis] = kept[axis][max(start, -shape[axis]) : end : step]
        return kept

    def output_shape(self, *inputs: Shape) -> Shape:
        return tuple(len(kept) for kept in self.ranges(inputs[0]))


@dataclass(frozen=True)
class Split(Op):
    """Piece `index` of an axis cut into `parts`; the last piece may be shorter."""

    tag = "split"

    parts: int
    index: int
    axis: int = 1

    def __post_init__(self) -> None:
        parts = checks.whole("parts", self.parts, 1)
        index = checks.whole("index", self.index, 0, parts - 1)
        self._keep(parts=parts, index=index, axis=checks.whole("axis", self.axis))

    def ranges(self, shape: Shape) -> list[range]:
        """The indices kept on every axis."""
        axis = checks.axis_of(self.axis, shape)
        length = -(-shape[axis] // self.parts)
        kept = [range(extent) for extent in shape]
        kept[axis] = kept[axis][self.index * length :][:length]
        return kept

    def output_shape(self, *inputs: Shape) -> Shape:
        return tuple(len(kept) for kept in self.ranges(inputs[0]))


@dataclass(frozen=True)
class Pad(Op):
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


@dataclass(frozen=True)
class Flatten(Op):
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
class Reshape(Op):
    """In `shape`, 0 keeps the input's length on that axis and -1 takes what is left."""

    tag = "reshape"

    shape: tuple[Size, ...]

    def __post_init__(self) -> None:
        self._keep(shape=checked_sizes("shape", self.shape))

    def output_shape(self, *inputs: Shape) -> Shape:
        source, wanted = inputs[0], resolved(self.shape)
        lengths = [source[i] if n == 0 and i < len(source) else n for i, n in enumerate(wanted)]
        if lengths.count(-1) == 1 and 0 not in lengths:
            lengths[lengths.index(-1)] = math.prod(source) // -math.prod(lengths)
        if min(lengths, default=1) < 1 or math.prod(lengths) != math.prod(source):
            raise invalid("shape", wanted, f"one with as many values as {list(source)}")
        return tuple(lengths)


@dataclass(frozen=True)
class Transpose(Op):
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
