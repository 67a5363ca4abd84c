"""From a Graph to a Plan on one device."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import chain

from convserve import checks
from convserve.engine.assemble.assembly import assemble
from convserve.engine.assemble.selection import Selection
from convserve.engine.backend.algorithm import Choice
from convserve.engine.backend.cancellation import checkpoint
from convserve.engine.backend.device import Device
from convserve.engine.backend.plan import Plan
from convserve.engine.planning import memory
from convserve.engine.planning.forms import Chooser, FormSearch
from convserve.engine.planning.fp16_ports import for_arrays_of, with_half_ports
from convserve.engine.tune.cache import TuningCache
from convserve.engine.tune.tuner import EFFORTS, Tuner
from convserve.errors import DeviceFault, ResourceExhausted, Unimplemented, invalid
from convserve.ir.graph import Graph, Task
from convserve.ir.problems import Convert, Convolve, Problem
from convserve.ir.tensors import Form

# Told how many problems are tuned, how many there are, and the node that comes next.
Progress = Callable[[int, int, str], None]


class _Pins:
    """Which tasks must use the caller's algorithm."""

    def __init__(self, algorithm: str | None = None, nodes: Sequence[str] = ()) -> None:
        self.algorithm = algorithm
        self._nodes = frozenset(nodes)

    def __call__(self, task: Task) -> str | None:
        pinned = task.node in self._nodes and isinstance(task.problem, Convolve)
        return self.algorithm if pinned else None


class Planner:
    """Safe to use from several threads."""

    def __init__(self, device: Device, cache: TuningCache) -> None:
        self.device = device
        self.tuner = Tuner(device, cache)

    def algorithms(self, graph: Graph) -> list[str]:
        """The names that `algorithm=` takes: those that can run a convolution of this graph."""
        return list(dict.fromkeys(name for names in self._usable(graph).values() for name in names))

    def plan(
        self,
        graph: Graph,
        tune: str = "off",
        algorithm: str | None = None,
        progress: Progress | None = None,
        room: float = math.inf,
    ) -> Plan:
        """`off` uses the cost model. `cached` prefers stored results, and times nothing either.

        `algorithm` runs every convolution that it can. Packed weights and scratch must fit in
        `room` bytes, with slower algorithms if need be.
        """
        checks.one_of("tune", tune, ("off", "cached", *EFFORTS))
        given, graph = graph, with_half_ports(graph) if self.device.halves_in_transit else graph
        pins = self._pins(graph, algorithm)
        if tune == "off":
            selections = self._likeliest(graph, pins)
        elif tune == "cached":
            selections = self._cached(graph, pins)
        else:
            selections = self._tuned(graph, pins, tune, progress)
        plan = self._within(room, graph, pins, selections)
        self.device.compile([launch for step in plan.steps for launch in step.launches])
        return for_arrays_of(given, plan)

    def _search(
        self, graph: Graph, choose: Chooser, home: Form | None = None
    ) -> list[Selection] | None:
        def unless_stopped(task: Task) -> Choice | None:
            checkpoint()
            return choose(task)

        return FormSearch(graph, self.device.forms(graph.precision), unless_stopped).cheapest(home)

    def _within(self, room: float, graph: Graph, pins: _Pins, fastest: list[Selection]) -> Plan:
        leaner = (self._lean(graph, pins, price) for price in memory.BYTE_PRICES)
        for selections in chain([fastest], leaner):
            if (needed := memory.packed_bytes(self.device, selections)) <= room:
                plan = assemble(self.device, graph, selections, self._copier)
                if (needed := plan.nbytes) <= room:
                    return plan
                del plan
        raise ResourceExhausted(
            f"these shapes need at least {needed} bytes on {self.device.info.name} for packed "
            f"weights and scratch; the memory budget has room for {max(room, 0)}."
        )

    def _lean(self, graph: Graph, pins: _Pins, price: float) -> list[Selection]:
        def choose(task: Task) -> Choice | None:
            choices = self.tuner.ranked(task.problem, pins(task))
            return memory.cheapest(self.device, task, choices, price)

        def unpriced(task: Task, choice: Choice) -> Choice:
            choices = self.tuner.ranked(task.problem, pins(task))
            return next(it for it in choices if it.candidate == choice.candidate)

        found = self._search(graph, choose) or self._likeliest(graph, pins)
        return [Selection(task, choice and unpriced(task, choice)) for task, choice in found]

    def _modelled(
        self, graph: Graph, pins: _Pins, home: Form | None = None
    ) -> list[Selection] | None:
        return self._search(graph, lambda task: self.tuner.modelled(task.problem, pins(task)), home)

    def _likeliest(self, graph: Graph, pins: _Pins) -> list[Selection]:
        selections = self._modelled(graph, pins)
        if selections is None:
            raise Unimplemented(f"no algorithm on {self.device.info.name} takes these shapes.")
        return selections

    def _copier(self, task: Task) -> Choice:
        return self.tuner.ranked(task.problem, None)[0]

    def _usable(self, graph: Graph) -> dict[str, list[str]]:
        """For each node with a convolution, the algorithms that take it in some form."""
        usable: dict[str, list[str]] = {}

        def note(task: Task) -> Choice | None:
            if isinstance(task.problem, Convolve):
                found = self.tuner.ranked(task.problem, None)
                usable.setdefault(task.node, []).extend(it.candidate.algorithm.name for it in found)
            return self.tuner.modelled(task.problem)

        self._search(graph, note)
        order = [algorithm.name for algorithm in self.device.algorithms]
        return {node: [name for name in order if name in names] for node, names in usable.items()}

    def _pins(self, graph: Graph, algorithm: str | None) -> _Pins:
        if algorithm is None:
            return _Pins()
        nodes = [node for node, names in self._usable(graph).items() if algorithm in names]
        if not nodes:
            names, device = ", ".join(self.algorithms(graph)), self.device.info.name
            raise invalid("algorithm", algorithm, f"one that can run this on {device}: {names}")
        return _Pins(algorithm, nodes)

    def _alternatives(self, graph: Graph, pins: _Pins) -> Iterator[list[Selection] | None]:
        """Paths in other forms than the cost model's favourite, which timing may prove better."""
        if pins.algorithm is not None:
            return
        for home in self.device.forms(graph.precision):
            yield self._modelled(graph, pins, home)
        if sum(isinstance(task.problem, Convolve) for task in graph.tasks) == 1:
            yield self._search(graph, self._unless_conversion)
            for name in self.algorithms(graph):
                yield self._modelled(graph, self._pins(graph, name))

    def _unless_conversion(self, task: Task) -> Choice | None:
        return None if isinstance(task.problem, Convert) else self.tuner.modelled(task.problem)

    def _tuned(
        self, graph: Graph, pins: _Pins, level: str, told: Progress | None
    ) -> list[Selection]:
        likeliest = self._likeliest(graph, pins)
        doubt = 1.2 if level == "fast" else self.device.model_error
        others = (path for path in self._alternatives(graph, pins) if path)
        paths = [likeliest, *(it for it in others if _seconds(it) / doubt <= _seconds(likeliest))]
        selections = (selection for path in paths for selection in path if selection.choice)
        tasks = {
            (selection.task.problem, pins(selection.task)): selection.task
            for selection in selections
        }
        results: dict[tuple[Problem, str | None], Choice | None] = {}
        for key, task in tasks.items():
            if told:
                told(len(results), len(tasks), task.node)
            results[key] = self.tuner.tuned(task, pins(task), level)
        if told:
            told(len(tasks), len(tasks), "")

        def measured(task: Task) -> Choice | None:
            # An earlier, fuller search may have timed forms that this one passed over.
            key = task.problem, pins(task)
            return results.get(key) or self.tuner.stored(*key, level)

        best = self._search(graph, measured)
        if best is None:
            node = next(task.node for key, task in tasks.items() if results[key] is None)
            raise DeviceFault(
                f"no algorithm ran node {node!r} correctly on {self.device.info.name}."
            )
        return best

    def _cached(self, graph: Graph, pins: _Pins) -> list[Selection]:
        def stored(task: Task) -> Choice | None:
            return self.tuner.stored(task.problem, pins(task))

        def best_known(task: Task) -> Choice | None:
            return stored(task) or self.tuner.likeliest_sound(task.problem, pins(task))

        # Measured and modelled times do not compare, so forms change only if all are measured.
        if pins.algorithm is None and (measured := self._search(graph, stored)):
            return measured
        return [
            Selection(task, choice and (best_known(task) or choice))
            for task, choice in self._likeliest(graph, pins)
        ]


def _seconds(selections: Sequence[Selection]) -> float:
    return sum(selection.seconds for selection in selections)
