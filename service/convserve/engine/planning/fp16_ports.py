"""Under fp16, float32 arrays cross the bus to a discrete card as halves."""

from dataclasses import replace

from convserve.engine.backend.plan import Plan
from convserve.ir.graph import Graph, Port
from convserve.ir.problems import Convolve


def with_half_ports(graph: Graph) -> Graph:
    """Only tensors that nothing but fp16 convolutions touch: other steps may need the range."""

    def halved(port: Port) -> Port:
        value, tensor = port
        users = [it.problem for it in graph.tasks if value in (*it.reads, it.writes)]
        rounding = all(isinstance(it, Convolve) and it.precision == "fp16" for it in users)
        if not (users and rounding and tensor.form.dtype == "float32") or value in graph.arrays:
            return port
        return Port(value, tensor._replace(form=tensor.form._replace(dtype="float16")))

    inputs, outputs = (tuple(map(halved, it)) for it in (graph.input_ports, graph.output_ports))
    return replace(graph, input_ports=inputs, output_ports=outputs)


def for_arrays_of(graph: Graph, plan: Plan) -> Plan:
    """Makes a Plan of `with_half_ports(graph)` take the arrays that `graph` does."""
    pairs = zip((*graph.inputs, *graph.outputs), (*plan.inputs, *plan.outputs), strict=True)
    halved = frozenset(position for position, (given, held) in enumerate(pairs) if given != held)
    return replace(plan, inputs=graph.inputs, outputs=graph.outputs, halved=halved)
