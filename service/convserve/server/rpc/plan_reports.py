"""A Plan as callers are shown it: node by node."""

from itertools import islice

from convserve.engine.backend.plan import Step
from convserve.ir.problems import Convert
from convserve.model.frames import sent_shape
from convserve.model.options import CallShape
from convserve.scheduling.queue.placement import Placement
from convserve.scheduling.shaped_layer import ShapedLayer
from convserve.v1 import service_pb2 as pb
from convserve.v1 import tensor_pb2
from convserve.wire.layers import encode_shape


def shape_of(shaped: ShapedLayer) -> tensor_pb2.CallShape:
    inputs = zip(shaped.pipeline.inputs, shaped.signature.inputs, strict=True)
    shapes = {item.name: tensor.stored_shape for item, tensor in inputs}
    for name, stage in shaped.pipeline.image_stages.items():
        shapes[name] = sent_shape(shapes[name], stage)
    return encode_shape(CallShape(shapes, shaped.signature.layout))


def encode_plan(shaped: ShapedLayer, placement: Placement) -> pb.Plan:
    times = iter(placement.kernel_seconds)
    nodes: dict[str, list[tuple[Step, float]]] = {}
    for step in placement.plan.steps:
        nodes.setdefault(step.node, []).append((step, sum(islice(times, len(step.launches)))))
    steps = (_encode_node(node, timed) for node, timed in nodes.items())
    return pb.Plan(device=placement.device.info.name, shape=shape_of(shaped), steps=steps)


def _encode_node(node: str, timed: list[tuple[Step, float]]) -> pb.Plan.Step:
    """A change of layout counts in its node's time, but does not name its algorithm."""
    steps = [step for step, _ in timed]
    main = [step for step in steps if not isinstance(step.problem, Convert)] or steps
    return pb.Plan.Step(
        node=node,
        algorithm=main[0].candidate.algorithm.name,
        seconds=sum(seconds for _, seconds in timed),
        operations=sum(step.problem.operations for step in main),
    )
