"""Which candidates a whole graph runs with, once tuning has shown them to be faster."""

from typing import NamedTuple

from convserve.engine.backend.algorithm import Choice
from convserve.engine.backend.disk_cache import digest
from convserve.engine.backend.plan import Plan
from convserve.engine.tune.tuner import Tuner
from convserve.ir.graph import Graph, Task
from convserve.ir.problems import Frame, Problem


class Verdict(NamedTuple):
    level: str  # of the effort behind it
    picks: dict[str, str]  # candidates by their problems' digests; empty for the cost model's

    def choose(self, tuner: Tuner, task: Task) -> Choice | None:
        if isinstance(task.problem, Frame):
            return tuner.modelled(task.problem)
        text = self.picks.get(digest(task.problem))
        candidate = tuner.named(task.problem, text) if text else None
        if candidate is None:
            return None
        seconds = candidate.algorithm.cost(task.problem, candidate.variant, tuner.device)
        return Choice(candidate, seconds)


def picks_of(plan: Plan) -> dict[str, str]:
    chosen = (it for it in plan.selections if not isinstance(it.task.problem, Frame))
    return {digest(task.problem): str(choice.candidate) for task, choice in chosen if choice}


def _key(tuner: Tuner, graph: Graph, algorithm: str | None) -> tuple[object, ...]:
    """A frame's size is left out, so a network's tuning holds for every camera."""
    frames = {it.reads[0] for it in graph.tasks if type(it.problem) is Frame}
    inputs = [tensor for value, tensor in graph.input_ports if value not in frames]
    return tuner.device.fingerprint, inputs, graph.outputs, algorithm


def _problems(graph: Graph) -> list[Problem]:
    return [it.problem for it in graph.tasks if not isinstance(it.problem, Frame)]


def read_verdict(tuner: Tuner, graph: Graph, algorithm: str | None) -> Verdict | None:
    """Most shapes were never tuned, which a short key shows without describing every problem."""
    key = _key(tuner, graph, algorithm)
    found = tuner.cache.read(*key) and tuner.cache.read(*key, _problems(graph))
    return Verdict(*found) if found else None


def write_verdict(tuner: Tuner, graph: Graph, algorithm: str | None, verdict: Verdict) -> None:
    key = _key(tuner, graph, algorithm)
    tuner.cache.write(True, *key)
    tuner.cache.write(verdict, *key, _problems(graph))
