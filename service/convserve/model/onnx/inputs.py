"""A model's declared inputs, with the image stages that go before them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import onnx

from convserve.errors import InvalidArgument, Unimplemented, invalid, shown
from convserve.model.onnx.graph import Graph, Tensor
from convserve.model.onnx.shapes import described
from convserve.model.pipeline import Input
from convserve.ops.image import Image

_TYPES = onnx.TensorProto
_FLOATS = (_TYPES.FLOAT, _TYPES.FLOAT16, _TYPES.BFLOAT16, _TYPES.DOUBLE)


def stages_by_input(
    image: Image | Mapping[str, Image] | None, names: Sequence[str]
) -> Mapping[str, Image]:
    if image is None:
        return {}
    if isinstance(image, Image) and len(names) == 1:
        return {names[0]: image}
    if isinstance(image, Mapping) and all(
        name in names and isinstance(stage, Image) for name, stage in image.items()
    ):
        return image
    raise invalid("image", image, f"an ops.Image for the only input, or by name: {shown(names)}")


def declare(graph: Graph, declared: onnx.ValueInfoProto, stage: Image | None) -> Tensor:
    kind, field = declared.type.tensor_type, f"input {shown(declared.name)}"
    if not declared.type.HasField("tensor_type") or not kind.HasField("shape"):
        raise Unimplemented(f"{field} is not a tensor with a declared number of axes.")
    # Some exporters write an open length as 0 or -1.
    shape = tuple(axis.dim_value if axis.dim_value > 0 else None for axis in kind.shape.dim)
    if stage is None:
        tensor = graph.input(Input(declared.name, shape))
    else:
        tensor = _through(graph, stage, Input(declared.name, shape))
    return replace(tensor, whole=kind.elem_type not in _FLOATS)


def _through(graph: Graph, stage: Image, declared: Input) -> Tensor:
    shape = declared.shape or ()
    for axes in ((0, 1, 2, 3), (0, 2, 3, 1)) if len(shape) == 4 else ():
        fed = stage.feeding(shape[axes.index(1)])
        made = None, len(fed.mean), *fed.size
        if all(shape[i] in (None, made[axes[i]]) for i in (1, 2, 3)):
            frames = graph.input(Input(declared.name, (shape[0], None, None)))
            image = graph.add("image", fed, frames, shape=(shape[0], *made[1:]))
            return image.viewed(axes)
    raise InvalidArgument(
        f"the image stage gives {described((None, len(stage.mean), *stage.size))}, "
        f"but input {shown(declared.name)} takes {described(shape)}."
    )
