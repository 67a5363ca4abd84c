"""From a pipeline's nodes to the problems that back ends solve. Arithmetic only."""

from convserve import checks
from convserve.engine.lower.chains import join_chains
from convserve.engine.lower.cold_weights import mark_cold_weights
from convserve.engine.lower.epilogues import fuse_epilogues
from convserve.engine.lower.idioms import name_idioms
from convserve.engine.lower.int8.rewrite import use_integers
from convserve.engine.lower.pruning import prune
from convserve.engine.lower.signature import Signature
from convserve.ir.builder import Builder
from convserve.ir.graph import Graph, Port, Value
from convserve.model.pipeline import Pipeline
from convserve.model.precision import TOLERANCES
from convserve.model.stacking import cropping_pipeline
from convserve.ops import sizes

# In order. Each takes the tasks and the values that must survive.
_REWRITES = (prune, name_idioms, prune, use_integers, fuse_epilogues, join_chains)


def lower(pipeline: Pipeline, signature: Signature, precision: str = "fp32") -> Graph:
    """Raises InvalidArgument for shapes that the pipeline cannot take."""
    checks.one_of("precision", precision, TOLERANCES)
    if signature.crops > 1:
        pipeline = cropping_pipeline(pipeline, signature.inputs[0].shape, signature.crops)
    shapes = signature.shapes(pipeline)
    graph = Builder(precision, signature.call_weights)
    names = [item.name for item in pipeline.inputs]
    operands = {name: graph.given(name, shapes[name], pipeline.types[name]) for name in names}
    for node in pipeline.nodes:
        graph.node = node.name
        op = sizes.resolve(node.op, shapes)
        operands[node.name] = op.lower(graph, *(operands[name] for name in node.inputs))

    outputs = []
    for node_name, tensor in zip(
        pipeline.outputs.values(), signature.outputs(shapes, pipeline), strict=True
    ):
        graph.node = node_name
        outputs.append(Port(graph.stored(operands[node_name]).value, tensor))
    results, tasks = {port.value for port in outputs}, graph.tasks
    for rewrite in _REWRITES:
        tasks = rewrite(tasks, results)
    order: dict[Value, int] = {name: position for position, name in enumerate(names)}
    extra = sorted(graph.extra_inputs.items(), key=lambda it: order.get(it[0][0], 0))
    inputs = *map(Port, names, signature.inputs), *(Port(*it) for it in extra)
    return Graph(
        inputs, tuple(outputs), tuple(mark_cold_weights(tasks)), graph.constants, precision
    )
