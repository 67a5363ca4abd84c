"""OpenCL devices with a cache, a budget or traits of a test's own, and tiny problems for them."""

from dataclasses import replace

from convserve.engine.backend.candidates import candidates, refinements
from convserve.engine.opencl.discovery import discover
from convserve.ir.problems import Activation
from tests.support.cases import conv_problem, form_pairs
from tests.support.tools import missing


def open_opencl(cache_dir, budget=None, serving=False, **traits):
    found = discover()
    if not found.devices:
        missing("opencl", " ".join(found.notes))
    entry = found.devices[0]
    return replace(entry, traits=replace(entry.traits, **traits)).open(cache_dir, budget, serving)


def _tiny(shape, out_channels, kernel, **more):
    problem = conv_problem(shape, out_channels, kernel, **more)
    return replace(problem, residual=True, activation=Activation("clip", -1.0, 1.5))


def tiny_problems(precision="fp32"):
    """Ragged along every axis, for every tile."""
    return {
        "3x3": _tiny((2, 7, 5, 7), 9, (3, 3), precision=precision, padding=(1, 0, 1, 2)),
        "1x1": _tiny((2, 67, 5, 5), 19, (1, 1), precision=precision, stride=2),
        "few": _tiny(
            (1, 3, 9, 11),
            18,
            (5, 4),
            precision=precision,
            stride=2,
            padding=2,
            padding_mode="reflect",
        ),
        "depthwise": _tiny((2, 6, 5, 7), 6, (3, 3), precision=precision, groups=6, padding=1),
        "whole groups": _tiny((1, 8, 5, 7), 24, (2, 3), precision=precision, groups=2, dilation=2),
        "ragged groups": _tiny((1, 6, 5, 7), 9, (3, 2), precision=precision, groups=3, padding=1),
    }


def in_own_forms(device, name, problem):
    """In the first forms in which the algorithm takes it; None if there are none."""
    formed = (replace(problem, src=a, dst=b) for a, b in form_pairs(device, problem.precision))
    return next((it for it in formed if candidates(device, it, name)), None)


def search_space(device, name, problem):
    """Every variant, and every refinement of the first."""
    variants = candidates(device, problem, name)
    return list(dict.fromkeys([*variants, *refinements(device, problem, variants[0])]))
