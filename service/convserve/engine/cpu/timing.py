"""From a launch's cycles to its modelled seconds."""

import math

from convserve.engine.cpu.target import Target
from convserve.ir.functions import FUNCTIONS
from convserve.ir.problems import Convolve
from convserve.ir.tensors import ceil_div


def seconds(device: Target, cycles: float, tasks: int) -> float:
    """Of one launch whose work, `cycles` on one core, is cut into equal tasks."""
    tasks, costs = max(1, tasks), device.costs
    rounds = ceil_div(tasks, device.threads)
    overhead = costs.launch if rounds == tasks else costs.join
    return (cycles * rounds / tasks + overhead) / costs.hertz


def activation_cycles(device: Target, problem: Convolve) -> float:
    """Of a function that is applied once the sums are stored."""
    if problem.activation.bounds:
        return 0.0
    steps = math.prod(problem.output_shape) / device.lanes * FUNCTIONS[problem.activation.kind].cost
    return steps * device.costs.function_step


def with_weights(device: Target, problem: Convolve, busy: float, nbytes: int, passes: int) -> float:
    """Seconds, for a launch that computes for `busy` and prefetches its weights `passes` times."""
    activation = activation_cycles(device, problem) / device.costs.hertz / device.threads
    return fetching(device, problem, busy + activation, nbytes, passes)


def fetching(device: Target, problem: Convolve, busy: float, nbytes: int, passes: int) -> float:
    """The same, where `busy` includes the activation."""
    costs = device.costs
    bandwidth = costs.memory_bytes_per_second * min(device.threads, 2)  # more cores seldom get more
    if nbytes > device.last_cache_bytes // 2:
        fetched = nbytes * ceil_div(passes, device.threads)
    else:
        fetched = nbytes if problem.cold_weights else 0
    cycles = nbytes * passes * costs.last_cache_byte if nbytes > device.l2_bytes // 2 else 0.0
    # What the tuner adds to its timings, and the price of the memory besides.
    cold = nbytes * costs.cold_byte_seconds if problem.cold_weights else 0.0
    return max(busy + cycles / costs.hertz / device.threads + cold, fetched / bandwidth)
