"""The algorithms and variants that a device has for a problem."""

from convserve.engine.backend.algorithm import Candidate
from convserve.engine.backend.device import Device
from convserve.ir.problems import Problem


def candidates(device: Device, problem: Problem, name: str | None = None) -> list[Candidate]:
    """Every variant of every usable algorithm, or of the one named."""
    return [
        Candidate(algorithm, variant)
        for algorithm in device.algorithms
        if name in (None, algorithm.name)
        and algorithm.takes(problem)
        and algorithm.usable(problem, device)
        for variant in algorithm.variants(problem, device)
    ]


def refinements(device: Device, problem: Problem, candidate: Candidate) -> list[Candidate]:
    variants = candidate.algorithm.refinements(problem, candidate.variant, device)
    return [Candidate(candidate.algorithm, variant) for variant in variants]
