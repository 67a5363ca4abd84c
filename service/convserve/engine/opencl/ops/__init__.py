"""The problems other than convolution."""

from convserve.engine.backend.algorithm import AnyAlgorithm
from convserve.engine.opencl.ops import copy, elementwise, indexing, lines, matmul, reduce, spatial

ALGORITHMS: tuple[AnyAlgorithm, ...] = (
    elementwise.Convert(),
    elementwise.Elementwise(),
    copy.StridedCopy(),
    reduce.Reduce(),
    lines.Softmax(),
    lines.Normalise(),
    indexing.Take(),
    indexing.Put(),
    indexing.TopK(),
    matmul.MatMul(),
    matmul.Attention(),
    spatial.Pool(),
    spatial.Resize(),
    spatial.Frame(),
)
