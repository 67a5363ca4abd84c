"""Timings of varied layers' candidates, and the file that keeps them for fitting elsewhere."""

import importlib
import json
import math
import random
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from functools import cache
from itertools import count, cycle, islice
from pathlib import Path
from typing import NamedTuple

from benchmarks.fit_layers import Layer, random_layer
from convserve.engine.backend.algorithm import Candidate
from convserve.engine.backend.candidates import candidates, refinements
from convserve.engine.backend.device import Device
from convserve.engine.check.bench import CandidateBench
from convserve.engine.devices import default_cache_dir, open_cpu, open_device
from convserve.errors import DeviceFault, ResourceExhausted

_LONGEST_SECONDS, _MOST_BYTES = 0.02, 128 << 20  # of a layer
_HOPELESS = 4.0  # times slower than the best, by the model


class Timed(NamedTuple):
    layer: Layer
    seconds: list[tuple[str, object, float]]  # algorithm, variant, time


@cache
def opened(name: str, threads: int | None) -> Device:
    return open_device(name, threads, default_cache_dir())


def _cost(device: Device, problem: object, candidate: Candidate) -> float:
    return candidate.algorithm.cost(problem, candidate.variant, device)


def varied_layers(device: Device, precisions: list[str], wanted: int, seed: int) -> list[Layer]:
    def is_quick(layer: Layer) -> bool:
        problem = layer.problem()
        seconds = min(_cost(device, problem, it) for it in candidates(device, problem))
        return problem.moved_bytes <= _MOST_BYTES and seconds <= _LONGEST_SECONDS

    def quick_layer(position: int, precision: str) -> Layer:
        pick = random.Random(f"{seed} {position}")
        return next(filter(is_quick, (random_layer(pick, device, precision) for _ in count())))

    return list(islice(map(quick_layer, count(), cycle(precisions)), wanted))


def sample_candidates(device: Device, layer: Layer, most: int) -> list[Candidate]:
    """The model's favourites, each algorithm's best among them, and others by chance."""
    problem = layer.problem()
    cost = cache(lambda it: _cost(device, problem, it))
    general = sorted(candidates(device, problem), key=cost)
    parents = {it.algorithm: it for it in reversed(general)}.values()
    refined = [it for parent in parents for it in refinements(device, problem, parent)]
    ranked = sorted(dict.fromkeys([*general, *refined]), key=cost)
    ranked = [it for it in ranked if cost(it) <= _HOPELESS * cost(ranked[0])]
    each_best = {it.algorithm: it for it in reversed(ranked)}.values()
    others = random.Random(0).sample(ranked, len(ranked))
    return list(dict.fromkeys([general[0], *each_best, *ranked[: most // 3], *others]))[:most]


def time_layer(name: str, threads: int | None, most: int, layer: Layer) -> Timed:
    device = opened(name, threads)
    bench, plans = CandidateBench(device, layer.problem()), []
    seconds = dict.fromkeys(sample_candidates(device, layer, most), math.inf)
    for candidate in [*seconds, *seconds]:  # twice, since a disturbance can outlast one timing
        try:
            plans.append(bench.bind(candidate).plan)  # keeps the packed weights
            seconds[candidate] = min(seconds[candidate], bench.time(candidate, samples=1))
        except (DeviceFault, ResourceExhausted) as error:
            print(f"skipped {candidate}: {error!s:.200}")
    found = [(it.algorithm.name, it.variant, s) for it, s in seconds.items() if s < math.inf]
    return Timed(layer, found)


def _encoded(value: object) -> object:
    if not isinstance(value, tuple | list):
        return value
    kind, items = type(value), list(map(_encoded, value))
    return {f"{kind.__module__}:{kind.__name__}": items} if hasattr(value, "_fields") else items


def _decoded(value: object) -> object:
    if isinstance(value, dict):
        ((name, items),) = value.items()
        module, _, kind = name.partition(":")
        return getattr(importlib.import_module(module), kind)._make(map(_decoded, items))
    return tuple(map(_decoded, value)) if isinstance(value, list) else value


def saving(path: Path, device: Device, timings: Iterable[Timed]) -> Iterator[Timed]:
    """One line for the device and one for each layer, so a run that is cut short is not lost."""
    traits = asdict(device.traits) if hasattr(device, "traits") else None
    with path.open("w") as file:
        about = {"traits": traits, "threads": device.info.compute_units}
        print(json.dumps(about, default=sorted), file=file)
        for it in timings:
            print(json.dumps(_encoded(it)), file=file, flush=True)
            yield it


def load(paths: list[Path]) -> tuple[Device, list[Timed]]:
    """A GPU is rebuilt from its traits. A CPU's timings must be fitted on a CPU of its kind."""
    files = [list(map(json.loads, path.read_text().splitlines())) for path in paths]
    timings = [_decoded(line) for lines in files for line in lines[1:]]
    about = files[0][0]
    if (traits := about["traits"]) is None:
        return open_cpu(about["threads"]), timings
    from convserve.engine.opencl.device import OfflineDevice
    from convserve.engine.opencl.traits import Traits

    fields = {name: _decoded(value) for name, value in traits.items()}
    return OfflineDevice(
        Traits(**fields | {"extensions": frozenset(fields["extensions"])})
    ), timings
