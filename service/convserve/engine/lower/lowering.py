"""From a pipeline's nodes to the problems that back ends solve. Arithmetic only."""

from collections.abc import Sequence

from convserve import checks
from convserve.engine.lower.attention import fuse_attention
from convserve.engine.lower.chains import join_chains
from convserve.engine.lower.cold_weights import mark_cold_weights
from convserve.engine.lower.epilogues import fuse_epilogues
from convserve.engine.lower.half_work import mark_half_work
from convserve.engine.lower.host_stage import HostStage, handed_over
from convserve.engine.lower.idioms import name_idioms
from convserve.engine.lower.int8.rewrite import use_integers
from convserve.engine.lower.normalisations import name_normalisations
from convserve.engine.lower.pictures import Pictures
from convserve.engine.lower.pruning import prune
from convserve.engine.lower.signature import Signature
from convserve.errors import InvalidArgument
from convserve.ir.builder import Builder, Operand
from convserve.ir.graph import Graph, Port, Value
from convserve.ir.tensors import Form, Tensor
from convserve.model.pipeline import Pipeline
from convserve.model.precision import TOLERANCES
from convserve.model.stacking import cropping_pipeline
from convserve.ops import sizes

# In order. Each takes the tasks and the values that must survive.
_REWRITES = (
    prune,
    name_idioms,
    prune,
    name_normalisations,
    fuse_attention,
    prune,
    use_integers,
    fuse_epilogues,
    join_chains,
)


def lower(pipeline: Pipeline, signature: Signature, precision: str = "fp32") -> Graph:
    """Raises InvalidArgument for shapes that the pipeline cannot take."""
    checks.one_of("precision", precision, TOLERANCES)
    if signature.crops > 1:
        pipeline = cropping_pipeline(pipeline, signature.inputs[0].shape, signature.crops)
    shapes = signature.shapes(pipeline)
    graph = Builder(precision, signature.call_weights)
    names = [item.name for item in pipeline.inputs]
    operands = {name: graph.given(name, shapes[name], pipeline.types[name]) for name in names}
    pictures, inputs = Pictures(pipeline, graph), []
    for name, tensor in zip(names, signature.inputs, strict=True):
        port, operands[name] = pictures.input(Port(name, tensor), operands[name])
        inputs.append(port)
    for node in pipeline.nodes:
        if node.name not in pipeline.host_nodes:
            graph.node = node.name
            try:
                op = sizes.resolve(node.op, shapes)
                operands[node.name] = op.lower(graph, *(operands[name] for name in node.inputs))
            except InvalidArgument as error:
                raise node.blamed(error) from None

    forms = signature.output_forms(pipeline)
    named = {name: it for name, it in pipeline.outputs.items() if it in operands}
    wanted = [(source, operands[source], forms[name]) for name, source in named.items()]
    wanted += [(it, operands[it], operands[it].tensor.form) for it in handed_over(pipeline)]
    for node_name, (value, tensor), _ in graph.index_checks:
        wanted.append((node_name, graph.given(value, tensor.shape, tensor.form.dtype), tensor.form))
    outputs = pictures.lone_output(wanted) or _output_ports(graph, wanted)
    results, tasks = {port.value for port in outputs}, graph.tasks
    for rewrite in _REWRITES:
        tasks = rewrite(tasks, results)
    tasks = mark_half_work(tasks, precision, graph.constants)

    order: dict[Value, int] = {name: position for position, name in enumerate(names)}
    extra = sorted(graph.extra_inputs.items(), key=lambda it: order.get(it[0][0], 0))
    hosted = pipeline.host_nodes or graph.index_checks
    return Graph(
        (*inputs, *(Port(*it) for it in extra)),
        outputs,
        tuple(mark_cold_weights(tasks)),
        graph.constants,
        precision,
        tuple(named),
        HostStage(pipeline, forms, shapes, graph.index_checks) if hosted else None,
        pictures.arrays,
    )


def _output_ports(graph: Builder, wanted: Sequence[tuple[str, Operand, Form]]) -> tuple[Port, ...]:
    """Planning knows one form for each value, so a value that is wanted in two is copied."""
    ports: list[Port] = []
    taken: dict[Value, Tensor] = {}
    for graph.node, operand, form in wanted:
        x = graph.stored(operand)
        tensor = Tensor(x.shape, form if len(x.shape) == 4 else Form(dtype=form.dtype))
        if taken.setdefault(x.value, tensor) != tensor:
            x = graph.assemble(x.shape, [(x, x.access)])
        ports.append(Port(x.value, tensor))
    return tuple(ports)
