"""The problems other than convolution."""

from convserve.engine.backend.algorithm import AnyAlgorithm
from convserve.engine.cpu.ops import copy, elementwise, frame, indexing, lines, reduce, spatial

ALGORITHMS: tuple[AnyAlgorithm, ...] = (
    copy.Convert(),
    copy.StridedCopy(),
    elementwise.Elementwise(),
    reduce.Reduce(),
    lines.Softmax(),
    lines.Normalise(),
    indexing.Take(),
    indexing.Put(),
    indexing.TopK(),
    spatial.Pool(),
    spatial.Resize(),
    frame.Frame(),
)
