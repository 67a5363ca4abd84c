"""Every algorithm of the CPU back end."""

from convserve.engine.cpu import ops
from convserve.engine.cpu.launch import AnyAlgorithm

ALGORITHMS: tuple[AnyAlgorithm, ...] = (*ops.ALGORITHMS,)
