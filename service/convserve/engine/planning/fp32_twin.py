"""A graph's work in fp32, for calls whose values leave the range of halves."""

from dataclasses import replace

from convserve.engine.backend.device import Device
from convserve.ir.graph import Graph, Task


def may_leave_range(graph: Graph, device: Device) -> bool:
    return any(form.dtype == "float16" for form in device.forms(graph.precision))


def in_fp32(graph: Graph) -> Graph:
    def widened(task: Task) -> Task:
        changes = {"precision": "fp32"} if hasattr(task.problem, "precision") else {}
        return task._replace(problem=replace(task.problem, in_half=False, **changes))  # type: ignore[arg-type]

    return replace(graph, tasks=tuple(map(widened, graph.tasks)), precision="fp32")
