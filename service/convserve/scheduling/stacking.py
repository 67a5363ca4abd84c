"""A pipeline that runs several calls at once, stacked along the first axis of every tensor."""

from collections.abc import Mapping, Sequence

from convserve import checks
from convserve.checks import Shape
from convserve.errors import Error
from convserve.model import sizes
from convserve.model.ops.base import Op
from convserve.model.ops.conv import Conv2d, ConvTranspose2d
from convserve.model.ops.elementwise import Activation, Binary, Softmax
from convserve.model.ops.image import Image
from convserve.model.ops.rearrange import Concat, Flatten, Pad, Reshape, Slice, Split, Transpose
from convserve.model.ops.spatial import GlobalPool, Pool, Resize
from convserve.model.pipeline import Node, Pipeline

_PER_IMAGE = (Activation, Conv2d, ConvTranspose2d, GlobalPool, Image, Pool, Resize)


def stacked(shape: Shape, calls: int) -> Shape:
    return shape[0] * calls, *shape[1:]


def stacked_pipeline(pipeline: Pipeline, inputs: Sequence[Shape], calls: int) -> Pipeline | None:
    """None unless each call's values would stay in its own rows. `inputs` are one call's.

    Sizes are fixed as they are for one call, so a graph exported for a batch of 1 stacks too.
    """
    names = [item.name for item in pipeline.inputs]
    alone = pipeline.shapes(dict(zip(names, inputs, strict=True)))
    varying, nodes = set(names), []  # the rest is made of constants
    for node in pipeline.nodes:
        op = sizes.resolve(node.op, alone)
        if not varying.isdisjoint(node.inputs):
            varying.add(node.name)
            if not all(alone[name] for name in (node.name, *node.inputs) if name in varying):
                return None
            if isinstance(op, Reshape | Flatten):  # row-major order keeps each call in one run
                op = Reshape(stacked(alone[node.name], calls))
            elif not _keeps_rows(op, node, alone, varying, calls):
                return None
        nodes.append(Node(node.name, op, node.inputs))
    if not all(inputs) or not varying.issuperset(pipeline.outputs.values()):
        return None
    expected = {name: stacked(it, calls) if name in varying else it for name, it in alone.items()}
    together = Pipeline(names, nodes, pipeline.outputs)
    try:
        return together if together.shapes(expected) == expected else None
    except Error:
        return None


def _keeps_rows(
    op: Op, node: Node, alone: Mapping[str, Shape], varying: set[str], calls: int
) -> bool:
    """An op that is not listed is taken not to."""
    source, result = alone[node.inputs[0]], alone[node.name]
    match op:
        case Softmax() | Concat() | Split():
            return checks.axis_of(op.axis, source) != 0
        case Slice():
            return all(op.ranges(it)[0] == range(it[0]) for it in (source, stacked(source, calls)))
        case Pad():
            return op.before[0] == op.after[0] == 0
        case Transpose():
            return op.order[0] == 0
        case Binary():
            operands = (alone[name] for name in node.inputs if name in varying)
            return all(len(it) == len(result) and it[0] == result[0] for it in operands)
    return isinstance(op, _PER_IMAGE)
