"""The problems other than convolution."""

from convserve.engine.backend.algorithm import AnyAlgorithm
from convserve.engine.opencl.ops import copy, elementwise, softmax, spatial

ALGORITHMS: tuple[AnyAlgorithm, ...] = (
    elementwise.Convert(),
    elementwise.Elementwise(),
    copy.StridedCopy(),
    softmax.Softmax(),
    spatial.Pool(),
    spatial.Resize(),
    spatial.Frame(),
)
