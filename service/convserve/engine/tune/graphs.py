"""Tuning a whole graph: its problems within one allowance, and its Plan against the last one."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from convserve.checks import Array
from convserve.engine.backend.algorithm import Choice
from convserve.engine.backend.plan import InputRef, Plan, Selection
from convserve.engine.check.stopwatch import Stopwatch
from convserve.engine.tune.duel import beats
from convserve.engine.tune.effort import EFFORTS, Allowance
from convserve.engine.tune.tuner import Tuner
from convserve.engine.tune.verdicts import picks_of
from convserve.ir.graph import Task
from convserve.ir.problems import Problem
from convserve.ir.tensors import Tensor, aligned_bytes

# Told how many problems are tuned, how many there are, and the node in hand. It is called before
# every timing, and may sleep or raise.
Progress = Callable[[int, int, str], object]
Results = dict[tuple[Problem, str | None], Choice | None]

_DUEL_SHARE = 0.25  # of a node's seconds, for the duel of two Plans
_SAMPLE_VALUES = 10007  # a trial input repeats this many


def tune_problems(
    tuner: Tuner,
    paths: Sequence[Sequence[Selection]],
    pins: Callable[[Task], str | None],
    level: str,
    progress: Progress,
) -> Results:
    """Every problem on these paths. Those of one node share its seconds, by their modelled time."""
    effort = EFFORTS[level]
    tasks: dict[tuple[Problem, str | None], tuple[Task, float]] = {}
    weights: defaultdict[tuple[Problem, str | None], float] = defaultdict(float)
    for task, choice in (selection for path in paths for selection in path):
        if choice:
            tasks.setdefault((task.problem, pins(task)), (task, choice.seconds))
            weights[task.problem, pins(task)] += choice.seconds
    nodes: defaultdict[str, float] = defaultdict(float)
    for task, seconds in tasks.values():
        nodes[task.node] += seconds
    results: Results = {}
    left = effort.card_seconds if tuner.device.specialises else np.inf
    for key in sorted(weights, key=lambda it: -weights[it]):
        task, seconds = tasks[key]
        pause = partial(progress, len(results), len(tasks), task.node)
        pause()
        if left <= 0:
            results[key] = tuner.stored(*key) or tuner.untuned(*key)
            continue
        own = effort.node_seconds * (seconds / nodes[task.node] if seconds else 1)
        allowance = Allowance(min(own, left), pause)
        results[key] = tuner.tuned(task, key[1], level, allowance)
        left -= allowance.seconds - allowance.left
    return results


def plan_loses(
    tuner: Tuner, challenger: Plan, incumbent: Plan, level: str, pause: Callable[[], object]
) -> bool:
    """Steps that are each faster alone can be slower together, through their caches and forms."""
    ours, theirs = picks_of(challenger), picks_of(incumbent)
    if ours == theirs or (len(challenger.steps) == 1 and ours.keys() == theirs.keys()):
        return False  # a lone step has had its duel
    if any(tuner.is_unsound(step.problem, step.candidate) for step in incumbent.steps):
        return False
    nbytes = sum(tensor.nbytes for tensor in (*incumbent.inputs, *incumbent.outputs))
    tuner.host.reserve(nbytes)
    try:
        inputs = [_trial_input(incumbent, position) for position in range(len(incumbent.inputs))]
        outputs = list(map(_array, incumbent.outputs))
        worker = tuner.device.open_context()
        new, old = (
            Stopwatch(worker.bind(plan), inputs, outputs) for plan in (challenger, incumbent)
        )
        nodes = len({step.node for step in incumbent.steps})
        with tuner.turn:
            allowance = Allowance(_DUEL_SHARE * EFFORTS[level].node_seconds * nodes, pause)
            return not beats(new, old, allowance)
    finally:
        tuner.host.release(nbytes)


def _array(tensor: Tensor) -> Array:
    return aligned_bytes(tensor.nbytes).view(tensor.form.dtype).reshape(tensor.stored_shape)


def _trial_input(plan: Plan, position: int) -> Array:
    """Whole numbers can be sizes or indices, so they come from a problem that reads them."""
    array = _array(plan.inputs[position])
    if array.dtype.kind == "f":
        values = np.random.default_rng(0).standard_normal(_SAMPLE_VALUES, np.float32)
        for start in range(0, array.size, _SAMPLE_VALUES):
            array.reshape(-1)[start : start + _SAMPLE_VALUES] = values[: array.size - start]
        return array
    array[...] = 0
    for step in plan.steps if array.dtype.kind == "i" else ():
        for at, ref in enumerate(step.reads):
            if isinstance(ref, InputRef) and ref.position == position:
                sample = step.problem.sample_reads()[at]
                return np.resize(sample, array.shape).astype(array.dtype)
    return array
