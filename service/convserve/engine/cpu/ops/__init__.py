"""The problems other than convolution."""

from convserve.engine.cpu.ops import elementwise, frame, softmax, spatial
from convserve.engine.cpu.runtime.launch import AnyAlgorithm

ALGORITHMS: tuple[AnyAlgorithm, ...] = (
    elementwise.Convert(),
    elementwise.Activate(),
    elementwise.Binary(),
    elementwise.Concat(),
    elementwise.Gather(),
    softmax.Softmax(),
    spatial.Pool(),
    spatial.Resize(),
    spatial.Overlap(),
    frame.Frame(),
)
