"""Every problem's meaning in float64 NumPy: slow, plain, and independent of the kernels."""

from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np

from convserve.engine import problems
from convserve.engine.problems import Activation, Problem
from convserve.model.checks import Array
from convserve.model.image import PIXEL_BYTES, Box, Image

_NUMPY_PADDING = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}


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


def _taps(
    problem: problems.Windowed, count: Sequence[int]
) -> Iterator[tuple[int, int, tuple[slice, ...]]]:
    """Each tap, and where it falls in the padded image for `count` windows down and across."""
    for tap in product(*map(range, problem.kernel)):
        axes = zip(tap, problem.dilation, problem.stride, count, strict=True)
        where = (slice(i * d, i * d + (n - 1) * s + 1, s) for i, d, s, n in axes)
        yield tap[0], tap[1], (slice(None), slice(None), *where)


def _margins(pads: Sequence[int]) -> list[tuple[int, int]]:
    return [(0, 0), (0, 0), (pads[0], pads[2]), (pads[1], pads[3])]


def _correlate(problem: problems.Convolve, x: Array, weight: Array) -> Array:
    mode = _NUMPY_PADDING.get(problem.padding_mode, "constant")
    padded = np.pad(x, _margins(problem.pads), mode)  # type: ignore[call-overload]
    _, channels, height, width = problem.output_shape
    filters = weight.reshape(problem.groups, -1, *weight.shape[1:])
    y = np.zeros((len(x), *filters.shape[:2], height * width))
    for i, j, where in _taps(problem, (height, width)):
        pixels = padded[where].reshape(len(x), problem.groups, -1, height * width)
        taps = filters[..., i, j].astype(np.float64)
        y += taps * pixels if taps.shape[2] == 1 else taps @ pixels
    return y.reshape(len(x), channels, height, width)


def _overlap(problem: problems.Overlap, x: Array) -> Array:
    _, channels, height, width = problem.output_shape
    top, left, bottom, right = problem.pads
    taps = x.reshape(len(x), problem.groups, *problem.kernel, -1, *x.shape[2:])
    y = np.zeros((len(x), channels, top + height + bottom, left + width + right))
    for i, j, where in _taps(problem, x.shape[2:]):
        y[where] += taps[:, :, i, j].reshape(len(x), channels, *x.shape[2:])
    return y[:, :, top : top + height, left : left + width]


def _pool(problem: problems.Pool, x: Array) -> Array:
    def combine(values: Array, padding: float, ufunc: np.ufunc, nothing: float) -> Array:
        padded = np.pad(values, _margins(problem.pads), constant_values=padding)
        padded = np.pad(padded, _margins((0, 0, *problem.stride)), constant_values=nothing)
        result: Array = np.array(nothing)
        for _, _, where in _taps(problem, problem.output_shape[2:]):
            result = ufunc(result, padded[where])
        return result

    if problem.kind == "max":
        return combine(x, -np.inf, np.maximum, -np.inf)
    counts = combine(np.ones_like(x[:1, :1]), problem.count_padding, np.add, 0)
    average: Array = combine(x, 0, np.add, 0) / np.maximum(counts, 1)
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
    return (y - np.reshape(stage.mean, (-1, 1, 1))) * np.reshape(stage.scale, (-1, 1, 1))


def _colours(stage: Image, frames: Array) -> Array:
    """NCHW, in the network's channel order."""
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
