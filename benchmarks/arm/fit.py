"""Fits an Arm family's cost table to modelled cycles: python -m benchmarks.arm.fit CORE

The model knows nothing of memory, so what the table says of memory is left as it is. On a real
board, `python -m benchmarks.fit_costs --device cpu` fits all of it to timings.
"""

import argparse
import copy
import json
import math
import pickle
import random
import tempfile
from collections.abc import Iterator
from itertools import count, cycle, islice
from pathlib import Path

from benchmarks.arm.emulator import emulate
from benchmarks.arm.pricing import IN_ORDER, Prices
from benchmarks.fit_costs import report_fit
from benchmarks.fit_layers import Layer, random_layer
from benchmarks.fit_timings import Timed, sample_candidates
from convserve.engine.backend.cost_table import load_costs
from convserve.engine.cpu.algorithms import ALGORITHMS
from convserve.engine.cpu.costs import Costs
from convserve.engine.cpu.device import CpuDevice

_GUEST = "benchmarks.arm.fit_guest"
_OPERATIONS = range(2_000_000, 120_000_000)  # of a layer
_MOST_WEIGHTS = 400_000  # which are packed under emulation


def planning_device(core: str) -> CpuDevice:
    """One that chooses and prices as the emulated processor does, but can run nothing."""
    device = CpuDevice(threads=1)
    device.library = library = copy.copy(device.library)  # its kernels give sizes of scratch
    features, library._figures = json.loads(emulate(core, _GUEST)[1])
    library.features = set(features)
    device.algorithms = [it for it in ALGORITHMS if it.requires <= library.features]
    device.lanes, device.registers = library.figures("vector")
    device.family = "arm-in-order" if core in IN_ORDER else "arm-out-of-order"
    device.costs = load_costs(Costs, device.family)
    device.l2_bytes = device.last_cache_bytes = 256 << 10
    return device


def small_layers(device: CpuDevice) -> Iterator[Layer]:
    for seed, precision in zip(count(), cycle(["fp32", "fp16", "fp16", "fp32", "fp32"])):
        layer = random_layer(random.Random(seed), device, precision)
        layer = layer._replace(shape=(1, *layer.shape[1:]))
        if precision == "fp16":  # as tensors lie in a network, whose picture is plain
            halves = device.forms(precision)[0]
            layer = layer._replace(src=layer.src if layer.shape[1] == 3 else halves, dst=halves)
        problem = layer.problem()
        if problem.operations in _OPERATIONS and math.prod(problem.weight_shape) <= _MOST_WEIGHTS:
            yield layer


def modelled_timings(core: str, device: CpuDevice, layers: list[Layer], most: int) -> list[Timed]:
    chosen = [
        [(it.algorithm.name, it.variant) for it in sample_candidates(device, layer, most)]
        for layer in layers
    ]
    with tempfile.TemporaryDirectory() as folder:
        listing = Path(folder, "listing")
        problems = (it.problem() for it in layers)
        listing.write_bytes(pickle.dumps(list(zip(problems, chosen, strict=True))))
        records = emulate(core, _GUEST, listing)[0]
    prices = Prices(core)
    prices.learn(records)
    seconds = (sum(prices.of(blocks).values()) / device.costs.hertz for blocks in records)
    return [
        Timed(layer, [(*it, next(seconds)) for it in wanted])
        for layer, wanted in zip(layers, chosen, strict=True)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("core", choices=["cortex-a55", "cortex-a76"])
    parser.add_argument("--layers", type=int, default=72)
    parser.add_argument("--candidates", type=int, default=6, help="of each layer")
    parser.add_argument("--write", action="store_true", help="put the result in costs.toml")
    options = parser.parse_args()
    device = planning_device(options.core)
    layers = list(islice(small_layers(device), options.layers))
    timings = modelled_timings(options.core, device, layers, options.candidates)
    table = device.costs._asdict()
    memory = {name: it for name, it in table.items() if "byte" in name or "spill" in name}
    # The fit moves only floats, and none that is zero.
    free = {
        name: float(it) for name, it in table.items() if name not in ("hertz", "launch", "join")
    }
    free |= dict.fromkeys(memory, 0) | {
        "memory_bytes_per_second": 1 << 60,
        "hertz": int(table["hertz"]),
    }
    device.costs = device.costs._replace(**free)
    report_fit(device, timings, 15, options.write, kept=memory | {"hertz": table["hertz"]})


if __name__ == "__main__":
    main()
