"""One problem of each kind other than convolution, as the ops lower to them."""

from convserve import ops
from convserve.checks import Shape
from convserve.ir import problems
from convserve.ir.builder import Builder
from convserve.ir.problems import Problem
from convserve.ir.tensors import Form, Tensor
from convserve.ops.base import Op


def _lowered(op: Op, *shapes: Shape) -> Problem:
    graph = Builder()
    graph.stored(op.lower(graph, *map(graph.given, range(len(shapes)), shapes)))
    return graph.tasks[-1].problem


def operation_cases(half: int) -> dict[str, Problem]:
    """On images about twice `half` a side."""
    size = 2 * half - 1, 2 * half
    shape = 1, 14, *size
    pixels = Tensor(shape, Form("nhwc", "uint8"))
    return {
        "convert": problems.Convert(reads=(pixels,), writes=Tensor(shape)),
        "activate": _lowered(ops.Activation("silu"), shape),
        "softmax": _lowered(ops.Softmax(1), shape),
        "multiply": _lowered(ops.Binary("multiply"), shape, (1, 14, 1, 1)),
        "max pool": _lowered(ops.Pool("max", 3, stride=1, padding=1), shape),
        "resize": _lowered(ops.Resize("bilinear", size), (1, 14, half, half)),
        "concat": _lowered(ops.Concat(), (1, 5, *size), (1, 9, *size)),
        "transpose": _lowered(ops.Transpose((0, 2, 3, 1)), (1, size[1], 14, size[0])),
        "NV12 frame": _lowered(ops.Image("nv12", size), (1, 9 * half, 8 * half)),
    }
