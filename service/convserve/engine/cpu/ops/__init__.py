"""The problems other than convolution."""

from convserve.engine.cpu.launch import AnyAlgorithm

ALGORITHMS: tuple[AnyAlgorithm, ...] = ()
