"""Concatenation and slicing along the channels of NHWC tensors."""

import math
from collections.abc import Sequence

from convserve.engine.backend.algorithm import Algorithm, Recipe
from convserve.engine.opencl.runtime.launch import OUTPUT, Launch, read
from convserve.engine.opencl.traits import Target
from convserve.ir.problems import StridedCopy

_WORDS = {16: "uint4", 8: "uint2"}
_MOST_PIECES = 16


def _runs(problem: StridedCopy) -> list[tuple[int, int, int]]:
    """Each piece's first channel on both sides, and how many it has."""
    return [run for piece in problem.pieces if (run := piece.channels)]


def _word_bytes(problem: StridedCopy) -> int:
    """The most that every piece is aligned to."""
    widths = (tensor.shape[1] for tensor in problem.reads)
    channels = math.gcd(*widths, *(count for run in _runs(problem) for count in run))
    return math.gcd(channels * problem.dst.itemsize, max(_WORDS))


class JoinChannels(Algorithm[StridedCopy, None, Target]):
    name = "join_channels"
    solves = StridedCopy

    def usable(self, problem: StridedCopy, device: Target) -> bool:
        runs = _runs(problem)
        return (
            problem.dst.layout == "nhwc"
            and all(tensor.form == problem.dst for tensor in problem.reads)
            and problem.fill is None
            and len(runs) == len(problem.pieces) <= _MOST_PIECES
            and sum(count for *_, count in runs) == problem.output_shape[1]
            and _word_bytes(problem) in _WORDS
        )

    def variants(self, problem: StridedCopy, device: Target) -> Sequence[None]:
        return (None,)

    def cost(self, problem: StridedCopy, variant: None, device: Target) -> float:
        return device.seconds(0, problem.moved_bytes)

    def plan(self, problem: StridedCopy, variant: None, device: Target) -> Recipe:
        images, channels, height, width = problem.output_shape
        nbytes, pixels = _word_bytes(problem), images * height * width
        each = nbytes // problem.dst.itemsize
        order = sorted(enumerate(_runs(problem)), key=lambda it: it[1][1])
        pieces = (
            f"F(src{at}, {problem.reads[at].shape[1] // each}, {first // each}, {target // each})"
            for at, (first, target, _) in order
        )
        launch = Launch(
            file="large/join_channels",
            options={
                "WORD": _WORDS[nbytes],
                "WORDS": channels // each,
                "PIECES(F)": " ".join(pieces),
            },
            arguments=(OUTPUT, pixels, *(read(at) for at, _ in order)),
            grid=(pixels * channels // each,),
            local=(256,),
            stage="compute",
            operations=problem.operations,
        )
        return Recipe((launch,))
