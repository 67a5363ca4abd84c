"""A pipeline that runs several calls at once, stacked along the first axis of every tensor."""

from collections.abc import Sequence

from convserve.checks import Shape
from convserve.errors import Error, InvalidArgument
from convserve.model.pipeline import Input, Node, Pipeline
from convserve.ops import sizes
from convserve.ops.base import Batch
from convserve.ops.image import Image, ManyCrops


def stacked(shape: Shape, calls: int) -> Shape:
    return shape[0] * calls, *shape[1:]


def stacked_pipeline(pipeline: Pipeline, inputs: Sequence[Shape], calls: int) -> Pipeline | None:
    """None unless each call's values would stay in its own rows. `inputs` are one call's.

    Sizes are fixed as they are for one call, so a graph exported for a batch of 1 stacks too.
    """
    if pipeline.host_nodes:
        return None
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


def cropping_pipeline(pipeline: Pipeline, frame: Shape, crops: int) -> Pipeline:
    """One that takes a single frame, and runs this many crops of it as a batch."""
    together = stacked_pipeline(pipeline, [frame], crops) if len(pipeline.inputs) == 1 else None
    if together is None:
        raise InvalidArgument(
            "a list of crops needs a model that has one input and treats each image of a batch "
            "alone. Send one crop in each call."
        )
    nodes = [
        Node(it.name, ManyCrops(it.op, crops), it.inputs) if isinstance(it.op, Image) else it
        for it in together.nodes
    ]
    return Pipeline(together.inputs, nodes, together.outputs)
