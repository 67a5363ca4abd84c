"""What a layer is registered with, besides its graph: its name and its options."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from convserve import checks
from convserve.checks import Shape
from convserve.errors import invalid, shown
from convserve.model.pipeline import Pipeline
from convserve.model.precision import TOLERANCES

MAX_TUNE_SHAPES = 64
MAX_BATCH_DELAY = 1.0

ShapeLike = Sequence[int] | Mapping[str, Sequence[int]]

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,127}")
_POLICY = re.compile(r"fastest|prefer-gpu|cpu|opencl(:(0|[1-9][0-9]{0,3}))?")


def checked_layer_name(name: object) -> str:
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        expected = "1 to 128 letters, digits, '.', '_' or '-', starting with a letter or digit"
        raise invalid("name", name, expected)
    return name


@dataclass(frozen=True, init=False)
class CallShape:
    """The shapes of one call's arrays, by input name. A lone input's name may be empty."""

    inputs: tuple[tuple[str, Shape], ...]
    layout: str

    def __init__(self, inputs: ShapeLike, layout: str = "nchw") -> None:
        named = inputs if isinstance(inputs, Mapping) else {"": inputs}
        if not all(isinstance(name, str) for name in named):
            raise invalid("a shape to tune", inputs, "a shape, or shapes by input name")
        shapes = ((name, checks.wholes("a shape to tune", it, 1)) for name, it in named.items())
        layout = checks.one_of("layout", layout, ("nchw", "nhwc"))
        vars(self).update(inputs=tuple(sorted(shapes)), layout=layout)

    def ordered(self, pipeline: Pipeline) -> list[Shape]:
        """The shapes in the order of the pipeline's inputs."""
        names = [item.name for item in pipeline.inputs]
        given = {name or names[0]: shape for name, shape in self.inputs}
        if len(self.inputs) != len(names) or given.keys() != set(names):
            raise invalid("a shape to tune", dict(self.inputs), f"one for each of {shown(names)}")
        return [given[name] for name in names]


@dataclass(frozen=True)
class LayerOptions:
    precision: str = "fp32"
    policy: str = "fastest"  # or "prefer-gpu", or the one device that may run the layer
    tune_shapes: tuple[CallShape, ...] = ()
    batch_delay: float = 0.0  # seconds that a lone call may wait for company

    def __post_init__(self) -> None:
        checks.one_of("precision", self.precision, TOLERANCES)
        if not isinstance(self.policy, str) or not _POLICY.fullmatch(self.policy):
            raise invalid("policy", self.policy, "fastest, prefer-gpu, cpu, opencl or opencl:N")
        if not 0 <= checks.real("batch_delay", self.batch_delay) <= MAX_BATCH_DELAY:
            raise invalid("batch_delay", self.batch_delay, f"0 to {MAX_BATCH_DELAY:g} seconds")
        given = checks.listed("tune_shapes", self.tune_shapes, MAX_TUNE_SHAPES)
        shapes = tuple(it if isinstance(it, CallShape) else CallShape(it) for it in given)
        vars(self).update(tune_shapes=shapes, batch_delay=abs(float(self.batch_delay)))

    def describe(self) -> dict[str, Any]:
        """As JSON-ready data. Stored files depend on it."""
        shapes = [
            {"inputs": {name: list(shape) for name, shape in it.inputs}, "layout": it.layout}
            for it in self.tune_shapes
        ]
        return {**vars(self), "tune_shapes": shapes}

    @classmethod
    def rebuild(cls, description: Any) -> "LayerOptions":
        """The inverse of `describe`, for data that may be damaged."""
        try:
            shapes = tuple(CallShape(**entry) for entry in description["tune_shapes"])
            return cls(**{**description, "tune_shapes": shapes})
        except (LookupError, TypeError, OverflowError):
            raise invalid("options", description, "a layer's options") from None
