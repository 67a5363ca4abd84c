"""Filters for pictures and signals, and large kernels anywhere."""

from convserve.engine.backend.algorithm import AnyAlgorithm
from convserve.engine.cpu.filter.fft import Fft
from convserve.engine.cpu.filter.low_rank import LowRank, WholeSeparable
from convserve.engine.cpu.filter.running import RunningExtreme, RunningSum
from convserve.engine.cpu.filter.small import SmallSeparable

ALGORITHMS: tuple[AnyAlgorithm, ...] = (
    LowRank(),
    WholeSeparable(),
    SmallSeparable(),
    RunningSum(),
    Fft(),
    RunningExtreme(),
)
