"""Seeded data for trying a problem out: the accuracy contract's standard data."""

import math

import numpy as np

from convserve.checks import Array
from convserve.ir import problems
from convserve.ir.constants import Constants
from convserve.ir.problems import Problem
from convserve.ir.resampling import resize_tables
from convserve.ir.tensors import Tensor
from convserve.model.ops.spatial import Resize

IMAGES = 3  # distinct ones in a convolution's batch


def reads(problem: Problem) -> list[Array]:
    """NCHW values for what it reads. A convolution gets only its first few images."""
    random = np.random.default_rng(0)

    def values(tensor: Tensor) -> Array:
        shape = tensor.shape
        if isinstance(problem, problems.Convolve):
            shape = (min(shape[0], IMAGES), *shape[1:])
        if tensor.form.dtype.startswith("uint"):
            return random.integers(0, 256, shape, np.uint8)
        return np.asarray(random.standard_normal(shape, np.float32))

    if isinstance(problem, problems.Frame):
        stage, shape = problem.stage, problem.input_shape
        width = shape[2] // 2 * 2 if stage.format == "nv12" else None
        mapping = stage.mapping(stage.frame_size(shape, width))
        return [values(problem.reads[0]), np.array([*mapping.source, *mapping.target], np.int32)]
    if isinstance(problem, problems.Convolve) and problem.call_weights:
        return [*map(values, problem.reads[:-2]), *_filters(problem)]
    return list(map(values, problem.reads))


def constants(problem: Problem) -> Constants | None:
    if isinstance(problem, problems.Convolve) and not problem.call_weights:
        arrays = _filters(problem)
    elif isinstance(problem, problems.Overlap):
        arrays = [np.random.default_rng(1).standard_normal(problem.output_shape[1], np.float32)]
    elif isinstance(problem, problems.Resize):
        size = problem.output_shape[2:]
        op = Resize("bilinear" if problem.bilinear else "nearest", size)
        arrays = resize_tables(op, problem.input_shape[2:], size)
    else:
        return None
    return Constants(object(), sum(array.nbytes for array in arrays), lambda: arrays)


def _filters(problem: problems.Convolve) -> list[Array]:
    random = np.random.default_rng(1)
    weight = random.standard_normal(problem.weight_shape, np.float32)
    if problem.separable:
        weight = weight[..., :1] * random.standard_normal(weight[..., :1, :].shape, np.float32)
    bias = random.standard_normal(problem.out_channels, np.float32)
    return [weight / math.sqrt(problem.fan_in), bias]
