"""The common scale of the cost models: a 3 GHz core that starts two vector FMAs a cycle."""

from convserve.engine.cpu.device import CpuDevice
from convserve.engine.tensors import ceil_div

_HERTZ = 3e9
_LAUNCH_CYCLES = 300
_JOIN_CYCLES = 3000


def seconds(device: CpuDevice, cycles: float, tasks: int) -> float:
    """Of one launch whose work, `cycles` on one core, is cut into equal tasks."""
    tasks = max(1, tasks)
    rounds = ceil_div(tasks, device.threads)
    overhead = _LAUNCH_CYCLES if rounds == tasks else _JOIN_CYCLES
    return (cycles * rounds / tasks + overhead) / _HERTZ


def fetch_cycles(device: CpuDevice, working_bytes: int) -> float:
    """What prefetching leaves of the wait for one float, out of a set of this size."""
    return 0.02 if working_bytes <= device.l2_bytes // 2 else 0.08
