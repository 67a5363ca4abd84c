"""`cs.quantize`."""

import copy
import operator
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from convserve.engine.lower.lowering import lower
from convserve.engine.quantise.builder import Int8Builder
from convserve.engine.quantise.points import Layer, Layout, with_bare_layers
from convserve.engine.quantise.probe import Box, Probe
from convserve.engine.quantise.ranges import Statistics
from convserve.engine.quantise.report import Report, assess
from convserve.engine.quantise.sensitivity import MOST_TRIALS, Search
from convserve.engine.run.call import make_call
from convserve.errors import InvalidArgument, invalid, shown
from convserve.model.pipeline import Pipeline, as_pipeline
from convserve.ops import Conv2d, Quantize

# Every fifth sample is held out, and a few of the others are kept to try roundings on.
_HELD_OUT_EVERY, _MOST_HELD_OUT, _MOST_KEPT = 5, 16, 4

Progress = Callable[[str, int, int | None], None]


def quantize(
    model: Conv2d | Pipeline,
    samples: Iterable[Any],
    *,
    layout: str = "nchw",
    device: str = "cpu",
    threads: int | None = None,
    report: Callable[[Report], object] | None = None,
) -> Pipeline:
    """The model in int8, calibrated on `samples`: inputs as a call takes them, read once.

    `report` is given each layer's error, the agreement with the float model, and the speed of both
    on `device`. By default that is printed to standard error.
    """
    box, exact = Box(device, threads, layout), with_bare_layers(as_pipeline(model))
    if any(isinstance(node.op, Quantize) for node in exact.nodes):
        raise InvalidArgument("the model is already quantised; start from its float version.")
    plan = Layout(exact)
    if not plan.layers:
        raise InvalidArgument("the model has no convolution or matrix of weights to quantise.")
    with _progress_bar() as progress:
        seen = _Calibration(plan, box)
        total = operator.length_hint(samples) or None
        for position, sample in enumerate(_each(samples)):
            seen.add(position, sample)
            progress("Calibrating", position + 1, total)
        if not seen.count:
            raise InvalidArgument("there are no samples; calibration needs some typical inputs.")
        builder, work = Int8Builder(plan, seen.statistics), _work(exact, seen.kept[0], layout)
        search = Search(
            builder, seen.kept, work, box, lambda n: progress("Finding errors", n, MOST_TRIALS)
        )
        small = builder.build(search.grids())
        del search
        progress("Comparing with float", 0, None)
        counts = seen.count, len(seen.held_out)
        found = assess(exact, small, work, seen.held_out or seen.kept, counts, box)
    if report is None:
        print(found, file=sys.stderr)
    else:
        report(found)
    return small


def _each(samples: Iterable[Any]) -> Iterable[Any]:
    if isinstance(samples, str | bytes | Mapping) or not isinstance(samples, Iterable):
        raise invalid("samples", type(samples).__name__, "a list or a generator of inputs")
    return samples


def _work(model: Pipeline, sample: Any, layout: str) -> dict[str, int]:
    """Each layer's operations."""
    counts: Counter[str] = Counter()
    for task in lower(model, make_call(model, sample, layout=layout).signature).tasks:
        counts[task.node] += task.problem.operations
    return {it.name: max(counts[it.name], 1) for it in model.nodes if isinstance(it.op, Layer)}


class _Calibration:
    def __init__(self, plan: Layout, box: Box) -> None:
        self._model, self._layout = plan.model, box.layout
        self.statistics = {name: Statistics() for point in plan.points for name in point}
        self._probe = Probe(plan.model, self.statistics, box)
        self.kept: list[Any] = []
        self.held_out: list[Any] = []
        self.count = 0

    def add(self, position: int, sample: Any) -> None:
        try:
            call = make_call(self._model, sample, layout=self._layout)
            call.signature.shapes(self._model)
            if not all(np.isfinite(array).all() for array in call.arrays):
                raise InvalidArgument("it holds a NaN or an infinity.")
            # A generator may fill the same array again.
            if (position + 1) % _HELD_OUT_EVERY == 0 and len(self.held_out) < _MOST_HELD_OUT:
                self.held_out.append(copy.deepcopy(sample))
                return
            for name, values in self._probe(sample).items():
                self.statistics[name].add(values)
                if not self.statistics[name].is_finite:
                    raise InvalidArgument(f"it makes a NaN or an infinity in {shown(name)}.")
        except InvalidArgument as error:
            raise InvalidArgument(f"sample {position}: {error}") from None
        self.count += 1
        # Samples 1, 2, 4, 8 and so on, so that they are not all of one scene.
        if self.count & self.count - 1 == 0:
            self.kept = [*self.kept[1 - _MOST_KEPT :], copy.deepcopy(sample)]


@contextmanager
def _progress_bar() -> Iterator[Progress]:
    from rich import progress as bars
    from rich.console import Console

    columns = "{task.description}", bars.BarColumn(), bars.MofNCompleteColumn()
    hidden = not (sys.stderr and sys.stderr.isatty())
    # No thread redraws it, since one would disturb the timings.
    with bars.Progress(
        *columns, console=Console(stderr=True), transient=True, auto_refresh=False, disable=hidden
    ) as bar:
        stages: dict[str, bars.TaskID] = {}

        def advance(stage: str, done: int, total: int | None) -> None:
            if stage not in stages:
                stages[stage] = bar.add_task(stage, total=total)
            bar.update(stages[stage], completed=done, refresh=True)

        yield advance
