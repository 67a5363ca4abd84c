"""Every problem's meaning in float64 NumPy: slow, plain, and independent of the kernels."""

from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import product

import numpy as np

from convserve.checks import Array
from convserve.ir import problems
from convserve.ir.problems import Activation, Problem
from convserve.model.ops.image import PIXEL_BYTES, Box, Image


def solve(problem: Problem, reads: Sequence[Array], constants: Sequence[Array] = ()) -> Array:
    """`reads` and the result are NCHW whatever the problem's forms, and of any batch."""
    with np.errstate(all="ignore"):
        return _solve(problem, [np.asarray(it, np.float64) for it in reads], constants)


def _solve(problem: Problem, reads: Sequence[Array], constants: Sequence[Array]) -> Array:
    x = reads[0]
    match problem:
        case problems.Convolve():
            weight, bias = reads[-2:] if problem.call_weights else constants
            y = _correlate(problem, x, weight) + bias.reshape(-1, 1, 1)
            return activate(problem.activation, y + reads[1] if problem.residual else y)
        case problems.Overlap():
            y = _overlap(problem, x) + constants[0].reshape(-1, 1, 1)
            return activate(problem.activation, y)
        case problems.Pool():
            return _pool(problem, x)
        case problems.Resize(bilinear=True):
            return _blend(_blend(x, 2, *constants[:2]), 3, *constants[2:])
        case problems.Resize():
            return x.take(constants[0][:, 0], 2).take(constants[2][:, 0], 3)
        case problems.Activate():
            return activate(problem.activation, x)
        case problems.Binary(kind="prelu"):
            return activate(problem.activation, np.where(x < 0, x * reads[1], x))
        case problems.Binary():
            return activate(problem.activation, getattr(np, problem.kind)(x, reads[1]))
        case problems.Softmax():
            powers: Array = np.exp(x - x.max(problem.axis, keepdims=True))
            powers /= powers.sum(problem.axis, keepdims=True)
            return powers
        case problems.Concat():
            return np.concatenate(reads, problem.axis)
        case problems.Gather():
            return _gather(problem, x)
        case problems.Frame():
            boxes = [int(side) for side in reads[1]]
            return _frame(problem.stage, x, Box(*boxes[:4]), Box(*boxes[4:]))
    return x


def activate(activation: Activation, x: Array) -> Array:
    kind, alpha, beta = activation
    y: Array = x
    if kind == "clip":
        y = np.clip(x, alpha, beta)
    elif kind == "leaky_relu":
        y = np.where(x < 0, alpha * x, x)
    elif kind in ("sigmoid", "silu"):
        y = (x if kind == "silu" else 1) / (1 + np.exp(-x))
    elif kind == "hard_sigmoid":
        y = np.clip(alpha * x + beta, 0, 1)
    elif kind == "hard_swish":
        y = x * np.clip(x / 6 + 0.5, 0, 1)
    return y


def _positions(problem: problems.Windowed, axis: int, tap: int, windows: int) -> Array:
    """Where a tap falls in each of a row of windows, counted from the image's first pixel."""
    _, stride, dilation, pad = problem.window(axis)
    return np.arange(windows) * stride + tap * dilation - pad


def _inside(positions: Array, size: int, mode: str) -> Array:
    """The pixels that padding puts at these positions; `size` stands for a constant."""
    if mode == "reflect":
        return np.asarray(size - 1 - np.abs(size - 1 - np.abs(positions)))
    if mode == "replicate":
        return positions.clip(0, size - 1)
    if mode == "circular":
        return positions % size
    return np.where((positions >= 0) & (positions < size), positions, size)


def _under_taps(
    problem: problems.Windowed, x: Array, mode: str = "zeros", constant: float = 0.0
) -> Iterator[tuple[int, int, Array]]:
    """Each tap, with the value under it in every window."""
    bordered = np.pad(x, [(0, 0), (0, 0), (0, 1), (0, 1)], constant_values=constant)

    def along(axis: int, tap: int) -> Array:
        positions = _positions(problem, axis, tap, problem.output_shape[2 + axis])
        return _inside(positions, x.shape[2 + axis], mode)

    for i in range(problem.kernel[0]):
        rows = bordered.take(along(0, i), 2)
        for j in range(problem.kernel[1]):
            yield i, j, rows.take(along(1, j), 3)


def _correlate(problem: problems.Convolve, x: Array, weight: Array) -> Array:
    _, channels, height, width = problem.output_shape
    filters = weight.reshape(problem.groups, -1, *weight.shape[1:])
    y = np.zeros((len(x), *filters.shape[:2], height * width))
    for i, j, values in _under_taps(problem, x, problem.padding_mode):
        pixels = values.reshape(len(x), problem.groups, -1, height * width)
        taps = filters[..., i, j].astype(np.float64)
        y += taps * pixels if taps.shape[2] == 1 else taps @ pixels
    return y.reshape(len(x), channels, height, width)


def _overlap(problem: problems.Overlap, x: Array) -> Array:
    _, channels, *size = problem.output_shape
    taps = x.reshape(len(x), problem.groups, *problem.kernel, -1, *x.shape[2:])
    y = np.zeros((len(x), channels, size[0] + 1, size[1] + 1))  # the border takes what is cut off
    for tap in product(*map(range, problem.kernel)):
        rows, columns = (
            _inside(_positions(problem, axis, tap[axis], x.shape[2 + axis]), size[axis], "zeros")
            for axis in (0, 1)
        )
        y[:, :, rows[:, None], columns] += taps[:, :, tap[0], tap[1]].reshape(
            len(x), -1, *x.shape[2:]
        )
    return y[:, :, :-1, :-1]


def _pool(problem: problems.Pool, x: Array) -> Array:
    if problem.kind == "max":
        return reduce(np.maximum, (it for *_, it in _under_taps(problem, x, constant=-np.inf)))

    def counted(axis: int) -> Array:
        before, after = problem.pads[axis::2] if problem.count_padding else (0, 0)
        windows, end = problem.output_shape[2 + axis], x.shape[2 + axis] + after
        at = np.array([_positions(problem, axis, i, windows) for i in range(problem.kernel[axis])])
        count: Array = ((at >= -before) & (at < end)).sum(0)
        return count.clip(1)

    total = reduce(np.add, (it for *_, it in _under_taps(problem, x)))
    average: Array = total / np.outer(counted(0), counted(1))
    return average


def _blend(x: Array, axis: int, pairs: Array, shares: Array) -> Array:
    shares = shares.reshape(-1, *[1] * (x.ndim - 1 - axis))
    blended: Array = x.take(pairs[:, 0], axis) * (1 - shares) + x.take(pairs[:, 1], axis) * shares
    return blended


def _gather(problem: problems.Gather, x: Array) -> Array:
    y = x.transpose(problem.order)
    for axis, length in enumerate(problem.output_shape):
        index = problem.starts[axis] + problem.steps[axis] * np.arange(length)
        inside = ((index >= 0) & (index < y.shape[axis])).reshape(-1, *[1] * (y.ndim - 1 - axis))
        y = np.where(inside, y.take(index, axis, mode="clip"), problem.fill)
    return y


def _frame(stage: Image, frames: Array, source: Box, target: Box) -> Array:
    pixels = _colours(stage, frames)[..., source.y :, source.x :]
    for axis, have, want in ((2, source.height, target.height), (3, source.width, target.width)):
        at = np.clip((np.arange(want) + 0.5) * have / want - 0.5, 0, have - 1)
        pairs = np.stack([np.floor(at), np.ceil(at)], axis=1).astype(int)
        pixels = _blend(pixels, axis, pairs, at - np.floor(at))
    y = np.full((len(frames), len(stage.mean), *stage.size), float(stage.fill))
    y[..., target.y : target.y + target.height, target.x : target.x + target.width] = pixels
    y -= np.reshape(stage.mean, (-1, 1, 1))
    y *= np.reshape(stage.scale, (-1, 1, 1))
    return y


def _colours(stage: Image, frames: Array) -> Array:
    """NCHW, in the network's channel order."""
    pixels: Array
    if stage.format == "nv12":
        height, width = frames.shape[1] // 3 * 2, frames.shape[2] // 2 * 2
        luma = 1.164 * np.maximum(frames[:, :height, :width] - 16, 0)
        u, v = ((frames[:, height:, i:width:2] - 128).repeat(2, 1).repeat(2, 2) for i in (0, 1))
        rgb = [luma + 1.596 * v, luma - 0.391 * u - 0.813 * v, luma + 2.018 * u]
        pixels = np.clip(np.stack(rgb, axis=1), 0, 255)
    else:
        step = PIXEL_BYTES[stage.format]
        whole = frames[:, :, : frames.shape[2] // step * step]
        pixels = whole.reshape(*frames.shape[:2], -1, step).transpose(0, 3, 1, 2)
    return pixels[:, ::-1] if (stage.format == "bgr") != (stage.channels == "bgr") else pixels
