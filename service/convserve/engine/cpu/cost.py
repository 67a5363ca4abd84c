"""The common scale of the cost models: a 3 GHz core that starts two vector FMAs a cycle."""

from convserve.engine.cpu.target import Target
from convserve.ir.problems import Convolve
from convserve.ir.tensors import ceil_div

_HERTZ = 3e9
_LAUNCH_CYCLES = 300
_JOIN_CYCLES = 10000
_MEMORY_BYTES_PER_SECOND = 12e9
_CACHE_CYCLES_PER_BYTE = 0.014  # what prefetching leaves of the wait for the last cache


def seconds(device: Target, cycles: float, tasks: int) -> float:
    """Of one launch whose work, `cycles` on one core, is cut into equal tasks."""
    tasks = max(1, tasks)
    rounds = ceil_div(tasks, device.threads)
    overhead = _LAUNCH_CYCLES if rounds == tasks else _JOIN_CYCLES
    return (cycles * rounds / tasks + overhead) / _HERTZ


def with_weights(device: Target, problem: Convolve, busy: float, nbytes: int, passes: int) -> float:
    """Seconds, for a launch that computes for `busy` and prefetches its weights `passes` times."""
    bandwidth = _MEMORY_BYTES_PER_SECOND * min(device.threads, 2)  # more cores seldom get more
    if nbytes > device.last_cache_bytes // 2:
        fetched = nbytes * ceil_div(passes, device.threads)
    else:
        fetched = nbytes if problem.cold_weights else 0
    if nbytes > device.l2_bytes // 2:
        busy += nbytes * passes * _CACHE_CYCLES_PER_BYTE / _HERTZ / device.threads
    # What the tuner adds to its timings, and the price of the memory besides.
    cold = nbytes * device.cold_byte_seconds if problem.cold_weights else 0.0
    return max(busy + cold, fetched / bandwidth)
