"""Filters for pictures and signals, and large kernels anywhere."""

from convserve.engine.backend.algorithm import AnyAlgorithm
from convserve.engine.cpu.filter.fft import Fft
from convserve.engine.cpu.filter.gradient import Gradient
from convserve.engine.cpu.filter.low_rank import LowRank, WholeSeparable
from convserve.engine.cpu.filter.running import RunningExtreme, RunningSum

ALGORITHMS: tuple[AnyAlgorithm, ...] = (
    LowRank(),
    WholeSeparable(),
    Gradient(),
    RunningSum(),
    Fft(),
    RunningExtreme(),
)
