"""From a Graph to a Plan on one device."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain

from convserve import checks
from convserve.engine.assemble.assembly import assemble
from convserve.engine.backend.algorithm import Choice
from convserve.engine.backend.cancellation import checkpoint
from convserve.engine.backend.device import Device
from convserve.engine.backend.plan import Plan, Selection
from convserve.engine.backend.resource import Budget
from convserve.engine.planning import memory
from convserve.engine.planning.bands import in_bands
from convserve.engine.planning.forms import Chooser, FormSearch
from convserve.engine.planning.fp16_ports import for_arrays_of, with_half_ports
from convserve.engine.planning.fp32_twin import in_fp32, may_leave_range
from convserve.engine.planning.precedents import Precedents
from convserve.engine.planning.specialising import SizeHistory
from convserve.engine.planning.template import Template, Templates
from convserve.engine.planning.upsampling import fuse_upsampling
from convserve.engine.tune.cache import TuningCache
from convserve.engine.tune.effort import EFFORTS, covers
from convserve.engine.tune.graphs import Progress, plan_loses, tune_problems
from convserve.engine.tune.tuner import Tuner
from convserve.engine.tune.verdicts import Verdict, picks_of, read_verdict, write_verdict
from convserve.errors import DeviceFault, ResourceExhausted, Unimplemented, invalid
from convserve.ir.graph import Graph, Origin, Task
from convserve.ir.problems import Convert, Convolve
from convserve.ir.problems.quantised import QuantisedConvolve
from convserve.ir.tensors import Form

_FAST_DOUBT = 1.2  # how much slower by the model other forms may be, and still be timed
_FEWEST_RUNS = 40  # that an effort's seconds must allow for other forms to be timed at all


class _Pins:
    """Which tasks must use the caller's algorithm."""

    def __init__(self, algorithm: str | None = None, nodes: Sequence[str] = ()) -> None:
        self.algorithm = algorithm
        self._nodes = frozenset(nodes)

    def __call__(self, task: Task) -> str | None:
        pinned = task.node in self._nodes and isinstance(task.problem, Convolve | QuantisedConvolve)
        return self.algorithm if pinned else None


class Planner:
    """Safe to use from several threads."""

    def __init__(self, device: Device, cache: TuningCache, host: Budget | None = None) -> None:
        self.device = device
        self.tuner = Tuner(device, cache, host)
        self._sizes = SizeHistory()
        self._precedents = Precedents(self.tuner)
        self._templates = Templates()

    def algorithms(self, graph: Graph) -> list[str]:
        """The names that `algorithm=` takes: those that can run a convolution of this graph."""
        usable = self._usable(self._as_held(graph))
        return list(dict.fromkeys(name for names in usable.values() for name in names))

    def plan(
        self,
        graph: Graph,
        tune: str = "off",
        algorithm: str | None = None,
        progress: Progress | None = None,
        room: float = math.inf,
        scratch: float | None = None,
    ) -> Plan:
        """`off` uses the cost model. `cached` prefers what tuning left, and times nothing either.

        `algorithm` runs every convolution that it can. Packed weights and scratch must fit in
        `room` bytes, with slower algorithms if need be. A picture runs in bands if its tensors
        would not, or would take more than `scratch`: by default a quarter of the device's memory.
        """
        checks.one_of("tune", tune, ("off", "cached", *EFFORTS))
        weights = 2 * sum(task.constants.nbytes for task in graph.tasks if task.constants)
        scratch = min(scratch or self.device.info.memory_bytes / 4, room - weights)
        untimed = tune == "off" or (tune == "cached" and not self.tuner.cache.has_marks())
        if algorithm is None and graph.origin and untimed:
            plan = self._by_template(graph, graph.origin, tune, room, scratch)
        else:
            plan = self._afresh(in_bands(graph, scratch), tune, algorithm, progress, room)
        if may_leave_range(graph, self.device):
            plan = replace(plan, in_fp32=lambda: self.plan(in_fp32(graph), scratch=max(scratch, 1)))
        return for_arrays_of(graph, plan)

    def reject_tuning(self, graph: Graph) -> None:
        """From now on the cost model's picks count as the result of this graph's tuning."""
        graph = self._as_held(graph)
        if verdict := read_verdict(self.tuner, graph, None):
            write_verdict(self.tuner, graph, None, verdict._replace(picks={}))

    def _afresh(
        self, graph: Graph, tune: str, algorithm: str | None, progress: Progress | None, room: float
    ) -> Plan:
        graph = self._as_held(graph)
        pins = self._pins(graph, algorithm)
        verdict = None if tune == "off" else read_verdict(self.tuner, graph, algorithm)
        if tune in EFFORTS and not (verdict and covers(verdict.level, tune)):
            return self._tuned(room, graph, pins, tune, verdict, progress or (lambda *_: None))
        return self._standing(room, graph, pins, tune, verdict)

    def _by_template(
        self, graph: Graph, origin: Origin, tune: str, room: float, scratch: float
    ) -> Plan:
        """From the template of a similar size. Where there is none, this Plan becomes it."""
        held = self._as_held(graph)
        verdict = None if tune == "off" else read_verdict(self.tuner, held, None)
        # All that `_standing` goes by, besides sizes.
        kind = (
            origin.formula,
            frozenset(verdict.picks.items() if verdict else ()),
            self.device.specialises and self._sizes.admitted(held),
        )
        template = self._templates.near(kind, held.operations)
        plan = template and template.plan(held, origin.lengths)
        if plan and plan.arena_bytes <= scratch and plan.nbytes <= room:
            self.device.compile([launch for step in plan.steps for launch in step.launches])
            return plan
        banded = in_bands(graph, scratch)
        plan = self._afresh(banded, tune, None, None, room)
        if template or banded is not graph:
            return plan
        template = Template(self.tuner, held, origin, plan, self._as_held)
        template.plan(held, origin.lengths)  # traces each step
        self._templates.add(kind, template)
        return replace(plan, template=template)

    def _as_held(self, graph: Graph) -> Graph:
        graph = fuse_upsampling(graph) if self.device.fuses_upsampling else graph
        return with_half_ports(graph) if self.device.halves_in_transit else graph

    def _built(self, room: float, graph: Graph, pins: _Pins, selections: list[Selection]) -> Plan:
        plan = self._within(room, graph, pins, selections)
        self.device.compile([launch for step in plan.steps for launch in step.launches])
        return plan

    def _standing(
        self, room: float, graph: Graph, pins: _Pins, tune: str, verdict: Verdict | None
    ) -> Plan:
        """What runs without more timing."""
        if (
            verdict
            and verdict.picks
            and (found := self._search(graph, partial(verdict.choose, self.tuner)))
        ):
            return self._built(room, graph, pins, found)
        return self._untuned(room, graph, pins, tune)

    def _untuned(self, room: float, graph: Graph, pins: _Pins, tune: str) -> Plan:
        tuner, selections = self.tuner, self._quickly(graph, pins)

        def rechosen(choose: Chooser) -> list[Selection]:
            return [
                Selection(task, choice and (choose(task) or choice)) for task, choice in selections
            ]

        if tune != "off" and tuner.cache.has_marks():
            selections = rechosen(
                lambda task: tuner.first_sound(task.problem, tuner.ranked(task.problem, pins(task)))
            )
        wanted = self.device.specialises and pins.algorithm is None
        if wanted and (tune in EFFORTS or self._sizes.admitted(graph)):
            with suppress(DeviceFault):  # a kernel that does not build leaves the general one
                specialised = rechosen(lambda task: tuner.untuned(task.problem, None))
                return self._built(room, graph, pins, specialised)
        return self._built(room, graph, pins, selections)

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

    def _quickly(self, graph: Graph, pins: _Pins) -> list[Selection]:
        if pins.algorithm is not None:
            return self._likeliest(graph, pins)
        if (selections := self._precedents.follow(graph)) is None:
            selections = self._likeliest(graph, pins)
            if memory.is_lavish(self.device, selections):
                selections = self._lean(graph, pins, memory.THRIFTY_PRICE)
            self._precedents.remember(graph, selections)
        return selections

    def _copier(self, task: Task) -> Choice:
        return self.tuner.ranked(task.problem, None)[0]

    def _usable(self, graph: Graph) -> dict[str, list[str]]:
        """For each node with a convolution, the algorithms that take it in some form."""
        usable: dict[str, list[str]] = {}

        def note(task: Task) -> Choice | None:
            if isinstance(task.problem, Convolve | QuantisedConvolve):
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

    def _paths(self, graph: Graph, pins: _Pins, level: str) -> list[list[Selection]]:
        """Those whose problems are timed, the cost model's favourite first."""
        likeliest = self._likeliest(graph, pins)
        seconds = EFFORTS[level].node_seconds * len({it.task.node for it in likeliest})
        if self.device.specialises:
            seconds = min(seconds, EFFORTS[level].card_seconds)
        if _FEWEST_RUNS * _seconds(likeliest) > seconds:
            return [likeliest]
        most = _seconds(likeliest) * (_FAST_DOUBT if level == "fast" else self.device.model_error)
        others = self._alternatives(graph, pins)
        return [likeliest, *(path for path in others if path and _seconds(path) <= most)]

    def _tuned(
        self,
        room: float,
        graph: Graph,
        pins: _Pins,
        level: str,
        verdict: Verdict | None,
        told: Progress,
    ) -> Plan:
        paths = self._paths(graph, pins, level)
        results = tune_problems(self.tuner, paths, pins, level, told)

        def measured(task: Task) -> Choice | None:
            # An earlier, fuller search may have timed forms that this one passed over.
            key = task.problem, pins(task)
            return results.get(key) or self.tuner.stored(*key, level)

        def as_measured(path: list[Selection]) -> list[Selection] | None:
            timed = [Selection(task, choice and measured(task)) for task, choice in path]
            return timed if all(it.choice or it.task.problem.is_view for it in timed) else None

        # The search keeps few partial paths, and all may come to need a form that was not timed.
        found = self._search(graph, measured), *map(as_measured, paths)
        best = min((path for path in found if path is not None), key=_seconds, default=None)
        if best is None:
            tasks = (task for task, choice in paths[0] if choice)
            node = next(task.node for task in tasks if measured(task) is None)
            raise DeviceFault(
                f"no algorithm ran node {node!r} correctly on {self.device.info.name}."
            )
        plan = self._built(room, graph, pins, best)
        pause = partial(told, len(results), len(results), "")
        pause()
        with suppress(DeviceFault):  # an incumbent that cannot run has lost
            incumbent = self._standing(room, graph, pins, level, verdict)
            if plan_loses(self.tuner, plan, incumbent, level, pause):
                plan = incumbent
        write_verdict(self.tuner, graph, pins.algorithm, Verdict(level, picks_of(plan)))
        return plan


def _seconds(selections: Sequence[Selection]) -> float:
    return sum(selection.seconds for selection in selections)
