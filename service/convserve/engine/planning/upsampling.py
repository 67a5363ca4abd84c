"""Runs a 3x3 layer that follows a doubling of pixels on the small picture.

Under its window lie only 2x2 different pixels, so each of the four phases of its output is a 2x2
layer. That is 4/9 of the arithmetic, and the doubled picture is never stored.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import numpy as np

from convserve.checks import Array
from convserve.engine.lower.pruning import prune
from convserve.ir.access import Access, Run
from convserve.ir.constants import Constants
from convserve.ir.graph import Graph, Task
from convserve.ir.problems import Convolve, Resize, StridedCopy
from convserve.ir.problems.copy import Piece
from convserve.ir.structure import NO_STRUCTURE

# [phase, tap on the small picture, tap on the doubled one]
_JOINED = np.array([[[1, 0, 0], [0, 1, 1]], [[1, 1, 0], [0, 0, 1]]], np.float64)
# One pixel out from a doubled picture's edge, these all give the edge itself.
_PADDING = {"reflect": "replicate", "symmetric": "replicate"}
_FEWEST_PIXELS = 32  # for each output channel; on fewer, the larger weights cost more than is saved


def fuse_upsampling(graph: Graph) -> Graph:
    resizes = {it.writes: it for it in graph.tasks if type(it.problem) is Resize}
    if not resizes:
        return graph
    results = [port.value for port in graph.output_ports]
    readers = Counter([*results, *(value for task in graph.tasks for value in task.reads)])
    tasks: list[Task] = []
    for task in graph.tasks:
        resize = resizes.get(task.reads[0]) if readers[task.reads[0]] == 1 else None
        tasks += _phases(resize, task) if resize and _gains(task) and _doubles(resize) else [task]
    return replace(graph, tasks=tuple(prune(tasks, results)))


def _gains(task: Task) -> bool:
    layer = task.problem
    if type(layer) is not Convolve or task.constants is None or layer.residual:
        return False
    geometry = layer.kernel, layer.stride, layer.dilation, layer.pads, layer.groups
    _, channels, height, width = layer.output_shape
    return (
        geometry == ((3, 3), (1, 1), (1, 1), (1, 1, 1, 1), 1)
        # Sums of weights are rounded, and half arithmetic has no Winograd form for two taps.
        and layer.precision in ("fp32", "tf32")
        and channels <= layer.in_channels  # or weaving the phases takes longer than the resize
        and height * width >= 4 * _FEWEST_PIXELS * channels
    )


def _doubles(task: Task) -> bool:
    resize = task.problem
    assert isinstance(resize, Resize) and task.constants is not None
    doubled = tuple(2 * it for it in resize.input_shape[2:])
    if not (resize.nearest and resize.writes.is_real and resize.output_shape[2:] == doubled):
        return False
    return all(
        np.array_equal(it[:, 0], np.arange(len(it)) // 2) for it in task.constants.load()[::2]
    )


def _phases(resize: Task, task: Task) -> Iterator[Task]:
    layer, constants = task.problem, task.constants
    assert isinstance(layer, Convolve) and constants is not None
    (batch, _, height, width), channels = resize.problem.input_shape, layer.out_channels
    phases = layer.writes._replace(shape=(batch, 4 * channels, height + 1, width + 1))
    small = replace(
        layer,
        reads=resize.problem.reads,
        writes=phases,
        kernel=(2, 2),
        padding_mode=_PADDING.get(layer.padding_mode, layer.padding_mode),
        structure=NO_STRUCTURE,
    )

    def joined() -> list[Array]:
        weight, bias = constants.load()
        sums = np.einsum("aiy,bjx,ocyx->abocij", _JOINED, _JOINED, weight, optimize=True)
        return [sums.astype(np.float32, order="C").reshape(small.weight_shape), np.tile(bias, 4)]

    value = task.writes, "phases"
    nbytes = 4 * 4 * channels * (small.fan_in + 1)
    yield Task(
        task.node, small, resize.reads, value, Constants((constants.key, "phases"), nbytes, joined)
    )
    shape = batch, channels, height, width
    spaced = [Run(n, axis, 1 + axis // 2) for axis, n in enumerate(shape)]
    pieces = (
        Piece(
            Access.box(phases.shape, (0, at * channels, y, x), shape),
            Access.of_runs(layer.output_shape, (0, 0, y, x), spaced),
        )
        for at, (y, x) in enumerate(product(range(2), repeat=2))
    )
    weave = StridedCopy(reads=(phases,) * 4, writes=layer.writes, pieces=tuple(pieces))
    yield Task(task.node, weave, (value,) * 4, task.writes)
