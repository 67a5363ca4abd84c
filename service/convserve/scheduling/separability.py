"""Whether stacking calls along the first axis leaves each one's result as it was."""

from collections.abc import Mapping, Sequence

from convserve.errors import Error
from convserve.model import checks, sizes
from convserve.model.checks import Shape
from convserve.model.conv import Conv2d, ConvTranspose2d
from convserve.model.elementwise import Activation, Binary, Softmax
from convserve.model.image import Image
from convserve.model.op import Op
from convserve.model.pipeline import Input, Node, Pipeline
from convserve.model.rearrange import Concat, Flatten, Pad, Reshape, Slice, Split, Transpose
from convserve.model.spatial import GlobalPool, Pool, Resize

_PER_IMAGE = (Activation, Conv2d, ConvTranspose2d, GlobalPool, Image, Pool, Resize)


def stacked(shape: Shape, calls: int) -> Shape:
    return shape[0] * calls, *shape[1:]


def with_any_batch(pipeline: Pipeline) -> Pipeline:
    """Exporters pin the batch to 1 in graphs that would take any."""
    inputs = (Input(it.name, it.shape and (None, *it.shape[1:])) for it in pipeline.inputs)
    return Pipeline(inputs, pipeline.nodes, pipeline.outputs)


def keeps_calls_apart(pipeline: Pipeline, inputs: Sequence[Shape], calls: int) -> bool:
    """True only if each call's values stay in its own rows of every tensor."""
    if not all(inputs):
        return False
    shapes = {item.name: shape for item, shape in zip(pipeline.inputs, inputs, strict=True)}
    try:
        alone = pipeline.shapes(shapes)
        together = pipeline.shapes({name: stacked(it, calls) for name, it in shapes.items()})
    except Error:
        return False
    varying = set(shapes)
    for node in pipeline.nodes:
        shape = alone[node.name]
        op = sizes.resolve(node.op, alone)
        if not isinstance(op, Reshape) and op != sizes.resolve(node.op, together):
            return False
        if not varying.isdisjoint(node.inputs):
            varying.add(node.name)
            if not shape or not _keeps_rows(op, node, alone, together, varying):
                return False
            shape = stacked(shape, calls)
        if together[node.name] != shape:
            return False
    return varying.issuperset(pipeline.outputs.values())


def _keeps_rows(
    op: Op, node: Node, alone: Mapping[str, Shape], together: Mapping[str, Shape], varying: set[str]
) -> bool:
    """Given that the first axis grows with the calls. An op that is not listed does not."""
    source, result = alone[node.inputs[0]], alone[node.name]
    match op:
        case Reshape() | Flatten():
            return True  # row-major order keeps each call's values in one run
        case Softmax() | Concat() | Split():
            return checks.axis_of(op.axis, source) != 0
        case Slice():
            stack = together[node.inputs[0]]
            return all(op.ranges(it)[0] == range(it[0]) for it in (source, stack))
        case Pad():
            return op.before[0] == op.after[0] == 0
        case Transpose():
            return op.order[0] == 0
        case Binary():
            operands = (alone[name] for name in node.inputs if name in varying)
            return all(len(it) == len(result) and it[0] == result[0] for it in operands)
    return isinstance(op, _PER_IMAGE)
