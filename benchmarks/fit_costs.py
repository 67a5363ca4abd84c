"""Fits a device's cost coefficients to timings: python -m benchmarks.fit_costs --device NAME

It times candidates of seeded layers, fits `device.costs` through each algorithm's own `cost`, and
judges the model's picks on every fourth layer, which the fit does not see.
"""

import argparse
import math
import re
import tomllib
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import geometric_mean

import numpy as np
from scipy.optimize import least_squares

from benchmarks import fit_timings
from benchmarks.fit_timings import Timed
from benchmarks.tables import print_header, print_row
from convserve.engine.backend.cost_table import table_path
from convserve.engine.backend.device import Device
from convserve.model.precision import TOLERANCES

_HELD_OUT_EVERY = 4
_STEP = 0.02  # of a coefficient's logarithm, for the derivatives
_RESTRAINT = 0.03  # holds a coefficient that the timings say little about near its old value
_SHARED_ERROR = 0.7  # how much is forgiven of an error that all of a layer's candidates have
_OUTLIER = 0.08  # a larger error counts for less, since it may be noise


class Comparison:
    """Measured times beside modelled ones, a row for each candidate."""

    def __init__(self, device: Device, timings: list[Timed]) -> None:
        algorithms = {it.name: it for it in device.algorithms}
        self.device, self._calls, measured, layers = device, [], [], []
        for position, (layer, seconds) in enumerate(it for it in timings if it.seconds):
            problem = layer.problem()
            for name, variant, time in seconds:
                self._calls.append(partial(algorithms[name].cost, problem, variant, device))
                measured.append(time)
                layers.append(position)
        self.measured, self.layers = np.log(measured), np.array(layers)
        self._rows = np.split(np.arange(len(layers)), np.flatnonzero(np.diff(layers)) + 1)
        # How much slower each is than its layer's fastest, as a logarithm.
        self.lag = np.concatenate(
            [self.measured[it] - self.measured[it].min() for it in self._rows]
        )

    def modelled(self, costs: tuple, rows: np.ndarray | None = None) -> np.ndarray:
        self.device.costs = costs
        calls = self._calls if rows is None else [self._calls[it] for it in rows]
        return np.log([call() for call in calls])

    def quality(self, costs: tuple) -> tuple[float, float, float]:
        """The picks' times over the best times, mean and worst; and the typical error."""
        modelled = self.modelled(costs)
        lags = np.exp([self.lag[it[modelled[it].argmin()]] for it in self._rows])
        return geometric_mean(lags), lags.max(), math.exp(np.median(abs(modelled - self.measured)))


def fit(data: Comparison, start: tuple, rounds: int) -> tuple:
    """Least squares on logarithms. What matters most is the order of a layer's fastest few."""

    def scaled(names: list[str], logs: np.ndarray) -> tuple:
        pairs = zip(names, logs, strict=True)
        return start._replace(**{it: getattr(start, it) * math.exp(log) for it, log in pairs})

    before = data.modelled(start)
    floats = [it for it, value in start._asdict().items() if type(value) is float]
    touched = {it: np.flatnonzero(data.modelled(scaled([it], [1.0])) != before) for it in floats}
    names = [it for it in floats if len(touched[it])]
    weights = np.exp(-data.lag)
    share = weights / np.bincount(data.layers, weights)[data.layers]

    def weighed(errors: np.ndarray) -> np.ndarray:
        shared = np.bincount(data.layers, share * errors)[data.layers]
        return weights * (errors - _SHARED_ERROR * shared)

    def residuals(logs: np.ndarray) -> np.ndarray:
        errors = data.modelled(scaled(names, logs)) - data.measured
        return np.concatenate([weighed(errors), _RESTRAINT * logs])

    def derivatives(logs: np.ndarray) -> np.ndarray:
        here, columns = data.modelled(scaled(names, logs)), []
        for name, step in zip(names, _STEP * np.eye(len(names)), strict=True):
            rows, change = touched[name], np.zeros_like(here)
            change[rows] = data.modelled(scaled(names, logs + step), rows) - here[rows]
            columns.append(weighed(change) / _STEP)
        return np.vstack([np.transpose(columns), _RESTRAINT * np.eye(len(names))])

    robust = {"loss": "soft_l1", "f_scale": _OUTLIER, "max_nfev": rounds}
    fitted = scaled(names, least_squares(residuals, np.zeros(len(names)), derivatives, **robust).x)
    return fitted._replace(**{it: float(f"{getattr(fitted, it):.3g}") for it in names})


def section(table: str, family: str, costs: tuple) -> str:
    """All that differs from the table's shared values."""
    shared = tomllib.loads(table)
    lines = (
        f"{it} = {value}\n" for it, value in costs._asdict().items() if value != shared.get(it)
    )
    return f"[{family}]\n{''.join(lines)}"


def with_section(table: str, family: str, text: str) -> str:
    return re.sub(rf"(?m)^\[{re.escape(family)}\]\n(.+\n)*", lambda _: text, table)


def report_fit(
    device: Device, timings: list[Timed], rounds: int, write: bool, kept: dict | None = None
) -> None:
    """`kept` are coefficients that go into the table as given."""
    held_out = Comparison(device, timings[::_HELD_OUT_EVERY])
    seen = Comparison(device, [it for at, it in enumerate(timings) if at % _HELD_OUT_EVERY])
    old = device.costs
    new = fit(seen, old, rounds)
    print(f"{len(timings)} layers, {sum(len(it.seconds) for it in timings)} candidates\n")
    print_header(("layers", "coefficients", "pick / best", "the worst", "typical error"), labels=2)
    for title, data in ("fitted on", seen), ("held out", held_out):
        for age, costs in ("old", old), ("new", new):
            print_row((title, age, *(f"{it:.3f}" for it in data.quality(costs))))
    path = table_path(type(new))
    table = path.read_text(encoding="utf-8")
    text = section(table, device.family, new._replace(**kept or {}))
    print(f"\n{text}")
    if write:
        path.write_text(with_section(table, device.family, text), encoding="utf-8")


def measure(options: argparse.Namespace, device: Device) -> Iterator[Timed]:
    layers = fit_timings.varied_layers(device, options.precisions, options.layers, options.seed)
    time = partial(fit_timings.time_layer, options.device, options.threads, options.candidates)
    if options.jobs == 1:
        yield from map(time, layers)
        return
    from benchmarks.gpu_turns import turn_taking_pool

    with turn_taking_pool(options.jobs) as pool:
        yield from pool.map(time, layers)


def parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--device", help="time on cpu, opencl or opencl:N")
    source.add_argument("--timings", nargs="+", type=Path, help="fit to what --save kept")
    parser.add_argument("--save", type=Path, help="keep the timings in this file")
    parser.add_argument("--write", action="store_true", help="put the result in costs.toml")
    parser.add_argument("--layers", type=int, default=120, help="how many to time")
    parser.add_argument("--candidates", type=int, default=15, help="of each layer")
    parser.add_argument("--precisions", nargs="+", choices=TOLERANCES, default=["fp32", "fp16"])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--threads", type=int, help="of the CPU")
    parser.add_argument("--jobs", type=int, default=1, help="processes that build a card's kernels")
    parser.add_argument("--rounds", type=int, default=15, help="of the fit")
    options = parser.parse_args(arguments)
    if options.jobs > 1 and options.device == "cpu":
        parser.error("--jobs would spoil the CPU's timings")
    return options


def main(arguments: list[str] | None = None) -> None:
    options = parse(arguments)
    if options.timings:
        device, timings = fit_timings.load(options.timings)
    else:
        device = fit_timings.opened(options.device, options.threads)
        timed = measure(options, device)
        timings = list(fit_timings.saving(options.save, device, timed) if options.save else timed)
    if len(timings) < _HELD_OUT_EVERY:
        raise SystemExit(f"A fit takes at least {_HELD_OUT_EVERY} layers, not {len(timings)}.")
    report_fit(device, timings, options.rounds, options.write)


if __name__ == "__main__":
    main()
