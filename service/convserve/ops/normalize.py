"""Normalisations whose statistics come from the input."""

from collections.abc import Sequence
from dataclasses import dataclass

from convserve import checks
from convserve.checks import Shape
from convserve.errors import invalid
from convserve.ir import problems
from convserve.ir.builder import Builder, Operand
from convserve.ops.base import Batch, Op, axes_of
from convserve.ops.reduce import reduce
from convserve.ops.softmax import along_lines

_TINY = 2.0**-126  # so that a line of zeros stays zeros


@dataclass(frozen=True)
class Normalize(Op):
    """ONNX's layer, RMS, instance, group and Lp normalisation, without their gain and shift.

    `layer`, `rms`, `l1` and `l2` work over `axes`, by default the last. `instance` works over each
    channel of each image, and `group` over each of `groups` runs of channels.
    """

    tag = "normalize"
    kind: str
    axes: tuple[int, ...] = (-1,)
    groups: int = 1
    epsilon: float = 1e-5

    def __post_init__(self) -> None:
        checks.one_of("kind", self.kind, ("layer", "rms", "instance", "group", "l1", "l2"))
        self._keep(
            axes=checks.one_or_more("axes", self.axes),
            groups=checks.whole("groups", self.groups, 1),
            epsilon=checks.real("epsilon", self.epsilon),
        )
        if self.groups > 1 and self.kind != "group":
            raise invalid("groups", self.groups, f"none, since {self.kind} has no groups")
        if not self.axes or (self.axes != (-1,) and self._by_channel):
            raise invalid("axes", self.axes, "one or more, and none for instance and group")

    @property
    def _by_channel(self) -> bool:
        return self.kind in ("instance", "group")

    def output_shape(self, *inputs: Shape) -> Shape:
        (shape,) = inputs
        axes_of(self.axes, shape)
        if self._by_channel and (len(shape) < 2 or shape[1] % self.groups):
            raise invalid(
                "input.shape", shape, f"[batch, a multiple of {self.groups} channels, ...]"
            )
        return shape

    def batched(self, batch: Batch) -> Op | None:
        return self if self._by_channel or batch.spares(*self.axes) else None

    def lower(self, graph: Builder, *inputs: Operand) -> Operand:
        (x,) = inputs
        axes = list(range(2, len(x.shape))) if self._by_channel else axes_of(self.axes, x.shape)
        if self.kind in ("l1", "l2"):
            terms = graph.apply("abs", x) if self.kind == "l1" else graph.apply("multiply", x, x)
            norm = reduce(graph, "sum", terms, axes)
            norm = graph.apply("sqrt", norm) if self.kind == "l2" else norm
            return graph.apply("divide", x, graph.apply("max", norm, _TINY))
        centred = self.kind != "rms"
        if not self._by_channel and axes[-1] - axes[0] < len(axes):
            fields = {"epsilon": self.epsilon, "centred": centred}
            return along_lines(graph, problems.Normalise, x, axes, **fields)
        if self.kind == "instance" and (image := _as_groups(graph, x)):
            y = Normalize("group", groups=x.shape[1], epsilon=self.epsilon).lower(graph, image)
            return graph.reshape(y, x.shape)
        mean = self._mean(graph, x, axes) if centred else 0.0
        # Made twice, so that each has one reader and joins that reader's pass.
        first, second = (graph.apply("subtract", x, mean) for _ in range(2))
        variance = self._mean(graph, graph.apply("multiply", first, first), axes)
        deviation = graph.apply("sqrt", graph.apply("add", variance, self.epsilon))
        return graph.apply("multiply", second, graph.apply("reciprocal", deviation))

    def _mean(self, graph: Builder, x: Operand, axes: Sequence[int]) -> Operand:
        """A group's is that of its channels' means, so the image is read in any layout."""
        means = reduce(graph, "mean", x, axes)
        if self.kind != "group":
            return means
        grouped = graph.reshape(means, (x.shape[0], self.groups, x.shape[1] // self.groups))
        return graph.reshape(
            reduce(graph, "mean", grouped, [2]).broadcast(grouped.shape), means.shape
        )


def _as_groups(graph: Builder, x: Operand) -> Operand | None:
    """The image that was reshaped to [batch, groups, the rest], as exporters write group norm."""
    base = x.access.base
    same_order = x.access.reshaped(base)
    grouped = len(base) == 4 and x.shape[0] == base[0] and x.shape[1] < base[1]
    return (
        x.base
        if grouped and base[1] % x.shape[1] == 0 and same_order and same_order.is_whole
        else None
    )
