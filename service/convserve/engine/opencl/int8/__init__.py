"""The problems on 8-bit codes."""

from convserve.engine.backend.algorithm import AnyAlgorithm
from convserve.engine.opencl.int8 import layers, ops, tensor_core

ALGORITHMS: tuple[AnyAlgorithm, ...] = (
    layers.Convolve(),
    layers.Depthwise(),
    ops.Lookup(),
    ops.Combine(),
    ops.MatMul(),
    ops.Pool(),
    ops.Resize(),
)
TENSOR_ALGORITHMS = (tensor_core.TensorCore(),)
