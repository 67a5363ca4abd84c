"""Products of computed tensors."""

from dataclasses import dataclass

import numpy as np

from convserve.checks import Array, Shape
from convserve.errors import InvalidArgument
from convserve.ir import problems
from convserve.ir.builder import Builder, Operand, broadcast_shape
from convserve.ir.problems.elementwise import Instruction, Literal
from convserve.ir.problems.matmul import Matrices
from convserve.ops.base import Batch, Op


def multiply(graph: Builder, a: Operand, b: Operand) -> Operand:
    """Of two tensors of two axes or more."""
    batch = broadcast_shape(a.shape[:-2], b.shape[:-2])
    a, b = (graph.broadcast(it, (*batch, *it.shape[-2:])) for it in (a, b))
    swap = *range(len(batch)), len(batch) + 1, len(batch)
    if _is_softmax(graph, b) and not _is_softmax(graph, a):  # attention has it on the left
        return multiply(graph, b.transposed(swap), a.transposed(swap)).transposed(swap)
    (a, first), (b, second) = _at_source(graph, a), _at_source(graph, b)
    shape = *batch, a.shape[-2], b.shape[-1]
    views = a.access, b.access
    return graph.emit(problems.MatMul, [a.base, b.base], shape, views=views, scale=first * second)


def _is_softmax(graph: Builder, x: Operand) -> bool:
    return x.value in graph.producers and isinstance(
        graph.producers[x.value].problem, problems.Softmax
    )


def _at_source(graph: Builder, x: Operand) -> tuple[Operand, float]:
    """As matrices where they first lay, before any copy or multiplication by a number."""
    scale, task = 1.0, graph.producers.get(x.value)
    match task.problem.chain if task and isinstance(task.problem, problems.Elementwise) else ():
        case (Instruction("multiply", (0, Literal(number)) | (Literal(number), 0)),) if (
            task and 1e-9 < abs(number) < 1e9
        ):
            x, scale = x._replace(value=task.reads[0]), number
    if (original := graph.originals.get(x.value)) and x.access.is_permutation:
        view = x.access.applied_to(original.access)
        if view and Matrices.of(view, original.tensor):
            return original.seen(view), scale
    if Matrices.of(x.access, x.tensor) is None:
        x = graph.stored(x.seen(x.access.compacted())).broadcast(x.shape)
    return x, scale


@dataclass(frozen=True)
class MatMul(Op):
    """`a @ b`, as in NumPy."""

    tag = "matmul"
    arity = 2

    def output_shape(self, *inputs: Shape) -> Shape:
        a, b = inputs
        if not a or not b or a[-1] != b[-2:][0]:
            raise InvalidArgument(f"shapes {list(a)} and {list(b)} do not multiply as matrices.")
        return *broadcast_shape(a[:-2], b[:-2]), *a[-2:-1], *b[1:][-1:]

    def batched(self, batch: Batch) -> Op | None:
        result = self.output_shape(*batch.inputs)
        stacked = [it for it, own in zip(batch.inputs, batch.stacked, strict=True) if own]
        aligned = all(len(it) == len(result) > 2 and it[0] == result[0] for it in stacked)
        return self if aligned and min(map(len, batch.inputs)) > 1 else None

    def lower(self, graph: Builder, *inputs: Operand) -> Operand:
        a, b = inputs
        shape = self.output_shape(a.shape, b.shape)
        a = a if len(a.shape) > 1 else graph.reshape(a, (1, *a.shape))
        b = b if len(b.shape) > 1 else graph.reshape(b, (*b.shape, 1))
        return graph.reshape(multiply(graph, a, b), shape)

    def reference(self, *inputs: Array) -> Array:
        return np.asarray(np.matmul(*inputs, dtype=np.float64))
