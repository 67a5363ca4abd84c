"""A pipeline that runs several calls at once, stacked along the first axis of every tensor."""

from collections.abc import Sequence

from convserve.checks import Shape
from convserve.errors import Error
from convserve.model.pipeline import Input, Node, Pipeline
from convserve.ops import sizes
from convserve.ops.base import Batch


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
            own = [name in varying for name in node.inputs]
            batched = op.batched(Batch(calls, [alone[name] for name in node.inputs], own))
            if batched is None:
                return None
            op = batched
        nodes.append(Node(node.name, op, node.inputs))
    if not all(inputs) or not varying.issuperset(pipeline.outputs.values()):
        return None
    expected = {name: stacked(it, calls) if name in varying else it for name, it in alone.items()}
    together = Pipeline(
        [Input(it.name, dtype=it.dtype) for it in pipeline.inputs], nodes, pipeline.outputs
    )
    try:
        return together if together.shapes(expected) == expected else None
    except Error:
        return None
