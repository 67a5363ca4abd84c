"""One problem of each kind other than convolution, as the ops lower to them."""

from convserve import ops
from convserve.checks import Shape
from convserve.ir import problems
from convserve.ir.access import Access
from convserve.ir.builder import Builder
from convserve.ir.problems import Problem
from convserve.ir.tensors import Form, Tensor
from convserve.ops.base import Op


def _lowered(op: Op, *shapes: Shape) -> Problem:
    """The second input of a gather or a scatter holds indices."""
    graph = Builder()
    types = (
        "float32",
        "int64" if isinstance(op, ops.Gather | ops.ScatterND) else "float32",
        "float32",
    )
    graph.stored(op.lower(graph, *map(graph.given, range(len(shapes)), shapes, types)))
    return next(task.problem for task in reversed(graph.tasks) if not task.problem.is_view)


def operation_cases(half: int) -> dict[str, Problem]:
    """On images about twice `half` a side."""
    size = 2 * half - 1, 2 * half
    shape = 1, 14, *size
    pixels = Tensor(shape, Form("nhwc", "uint8"))
    heads = (2, size[0], 14), (2, 14, size[1]), (2, size[1], 14)
    return {
        "convert": problems.Convert(reads=(pixels,), writes=Tensor(shape)),
        "activate": _lowered(ops.Activation("silu"), shape),
        "softmax": _lowered(ops.Softmax(1), shape),
        "multiply": _lowered(ops.Binary("multiply"), shape, (1, 14, 1, 1)),
        "max pool": _lowered(ops.Pool("max", 3, stride=1, padding=1), shape),
        "resize": _lowered(ops.Resize("bilinear", size), (1, 14, half, half)),
        "concat": _lowered(ops.Concat(), (1, 5, *size), (1, 9, *size)),
        "aligned concat": _lowered(ops.Concat(), (1, 8, *size), (1, 16, *size)),
        "transpose": _lowered(ops.Transpose((0, 2, 3, 1)), (1, size[1], 14, size[0])),
        "reduce": _lowered(ops.Reduce("sum", (2,)), shape),
        "layer norm": _lowered(ops.Normalize("layer", (1,)), shape),
        "matmul": _lowered(ops.MatMul(), (3, 14, size[0]), (3, *size)),
        "attention": problems.Attention(
            reads=tuple(map(Tensor, heads)),
            writes=Tensor(heads[0]),
            views=tuple(map(Access.whole, heads)),
        ),
        "top k": _lowered(ops.TopK(3), (14, size[0])),
        "gather": _lowered(ops.Gather(1), (2, 14, half), (9,)),
        "scatter": _lowered(ops.ScatterElements("add", 1), (2, 14, half), *[(2, 9, half)] * 2),
        "NV12 frame": _lowered(ops.Image("nv12", size), (1, 9 * half, 8 * half)),
    }
