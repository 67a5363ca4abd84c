"""The problems other than convolution."""

from convserve.engine.backend.algorithm import AnyAlgorithm
from convserve.engine.cpu.ops import copy, elementwise, frame, softmax, spatial

ALGORITHMS: tuple[AnyAlgorithm, ...] = (
    copy.Convert(),
    copy.StridedCopy(),
    elementwise.Elementwise(),
    softmax.Softmax(),
    spatial.Pool(),
    spatial.Resize(),
    frame.Frame(),
)
