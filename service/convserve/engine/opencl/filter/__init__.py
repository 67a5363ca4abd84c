"""Filters for pictures and signals, and large kernels anywhere."""

from convserve.engine.backend.algorithm import AnyAlgorithm
from convserve.engine.opencl.filter.fft import Fft
from convserve.engine.opencl.filter.low_rank import LowRank
from convserve.engine.opencl.filter.running import RunningExtreme, RunningSum

ALGORITHMS: tuple[AnyAlgorithm, ...] = (LowRank(), RunningSum(), Fft(), RunningExtreme())
