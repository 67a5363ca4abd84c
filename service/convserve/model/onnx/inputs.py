"""A model's declared inputs, with the image stages that go before them."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import onnx

from convserve.errors import InvalidArgument, Unimplemented, invalid, shown
from convserve.ir.tensors import EXACT_DTYPES
from convserve.model.onnx.graph import Graph, Tensor
from convserve.model.onnx.movement import MOVES
from convserve.model.onnx.shapes import described
from convserve.model.pipeline import Input
from convserve.ops.image import Image

_TYPES = onnx.TensorProto
_FLOATS = (_TYPES.FLOAT, _TYPES.FLOAT16, _TYPES.BFLOAT16, _TYPES.DOUBLE)
_CARRYING = {*MOVES, "SplitToSequence", "SequenceAt"}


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


def only_cast(name: str, nodes: Sequence[onnx.NodeProto], outputs: Collection[str]) -> bool:
    """Whether an input is only moved, measured and cast to floats. Real numbers then serve."""
    holders = {name}
    for node in nodes:
        places = [at for at, it in enumerate(node.input) if it in holders]
        to_float = any(it.name == "to" and it.i in _FLOATS for it in node.attribute)
        if places and node.op_type in _CARRYING and (places == [0] or node.op_type == "Concat"):
            holders.update(node.output)
        elif places and not (node.op_type in ("Shape", "Size", "CastLike") or to_float):
            return False
    return holders.isdisjoint(outputs)


def declare(graph: Graph, declared: onnx.ValueInfoProto, stage: Image | None, real: bool) -> Tensor:
    """With `real`, an integer input takes real numbers in place of its own type."""
    kind, field = declared.type.tensor_type, f"input {shown(declared.name)}"
    if not declared.type.HasField("tensor_type") or not kind.HasField("shape"):
        raise Unimplemented(f"{field} is not a tensor with a declared number of axes.")
    # Some exporters write an open length as 0 or -1.
    shape = tuple(axis.dim_value if axis.dim_value > 0 else None for axis in kind.shape.dim)
    whole = (
        ""
        if kind.elem_type in _FLOATS
        else onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type).name
    )
    if whole and not whole.startswith(("bool", "int", "uint")):
        if not real:
            raise Unimplemented(f"{field} holds {whole}, which a pipeline cannot compute with.")
        whole = ""
    if stage is None and whole in EXACT_DTYPES and not real:
        return graph.input(Input(declared.name, shape, whole))
    if stage is None:
        tensor = graph.input(Input(declared.name, shape))
    else:
        tensor = _through(graph, stage, Input(declared.name, shape))
    return replace(tensor, whole=whole)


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
