"""What the ops have in common: one variant, and a cost that is their memory traffic."""

import math
from collections.abc import Sequence
from typing import Generic

from convserve.engine.backend.algorithm import Algorithm, P
from convserve.engine.opencl.runtime.launch import Argument, Launch, Options, form_options
from convserve.engine.opencl.traits import Target
from convserve.ir.problems import Problem
from convserve.ir.tensors import CHANNEL_BLOCKS, ceil_div, round_up


class Op(Algorithm[P, None, Target], Generic[P]):
    def usable(self, problem: P, device: Target) -> bool:
        return True

    def variants(self, problem: P, device: Target) -> Sequence[None]:
        return (None,)

    def cost(self, problem: P, variant: None, device: Target) -> float:
        # Four channels of an unblocked tensor take four loads or stores, not one.
        scattered = sum(form.layout not in CHANNEL_BLOCKS for form in (problem.src, problem.dst))
        moved = problem.moved_bytes * (1 + 0.1 * scattered)
        turned = (it for it in problem.reads if it.form.layout != problem.dst.layout)
        values = min(sum(math.prod(it.shape) for it in turned), math.prod(problem.output_shape))
        turning = device.costs.turned_value * values / device.flops if device.traits.large else 0
        return device.seconds(problem.operations, moved) + turning


def stored_channels(problem: Problem) -> int:
    return round_up(problem.output_shape[1], CHANNEL_BLOCKS.get(problem.dst.layout, 1))


def quad_launch(
    file: str,
    problem: Problem,
    arguments: Sequence[Argument],
    options: Options | None = None,
    channels: int | None = None,
) -> Launch:
    """On the grid of ops/quads.cl, over all of the output or over this many channels."""
    images, _, height, width = problem.output_shape
    quads = images * ceil_div(channels or stored_channels(problem), 4) * height * width
    return Launch(
        file=f"ops/{file}",
        options={**form_options(problem), **(options or {})},
        arguments=tuple(arguments),
        grid=(quads,),
        stage="compute",
        operations=problem.operations if channels is None else 4 * quads,
    )
