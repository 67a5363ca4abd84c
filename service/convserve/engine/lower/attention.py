"""Joins a product, a softmax and a second product, so that the scores are never stored."""

from collections import Counter
from collections.abc import Collection, Sequence

from convserve.ir.access import Access
from convserve.ir.graph import Task, Value
from convserve.ir.problems import Attention, Elementwise, MatMul, Softmax
from convserve.ir.problems.elementwise import Instruction, Literal
from convserve.ir.tensors import Tensor


def fuse_attention(tasks: Sequence[Task], results: Collection[Value]) -> list[Task]:
    """The steps that it replaces are left for pruning."""
    readers = Counter([*results, *(value for task in tasks for value in task.reads)])
    private = {task.writes: task for task in tasks if readers[task.writes] == 1}
    return [(isinstance(it.problem, MatMul) and _fused(it, private)) or it for it in tasks]


def _fused(last: Task, private: dict[Value, Task]) -> Task | None:
    second, shares = last.problem, private.get(last.reads[0])
    assert isinstance(second, MatMul)
    if not (shares and isinstance(shares.problem, Softmax) and second.scale == 1):
        return None
    shape = second.views[0].shape
    whole = Access.whole(shares.problem.output_shape).reshaped(shape)
    if second.views[0] != whole or shares.problem.output_shape[-2:] != shape[-2:]:
        return None
    if shares.problem.axes != (len(whole.base) - 1,):
        return None
    bias: list[tuple[Value, Tensor]] = []
    scale, source = 1.0, private.get(shares.reads[0])
    while source and isinstance(step := source.problem, Elementwise):
        scores = [
            at
            for at, it in enumerate(step.reads)
            if it.shape == whole.base and source.reads[at] in private
        ]
        match step.chain:
            case (Instruction("multiply", (0, Literal(number)) | (Literal(number), 0)),):
                scale *= number
            case (Instruction("divide", (0, Literal(number))),) if number:
                scale /= number
            case (Instruction("add", (0, 1)),) if scores and not bias and scale == 1:
                bias = [(source.reads[1 - scores[0]], step.reads[1 - scores[0]])]
            case _:
                return None
        source = private.get(source.reads[scores[0]]) if scores else None
    if not (source and isinstance(first := source.problem, MatMul)):
        return None
    given = (*first.views, *(Access.whole(it.shape).broadcast(whole.base) for _, it in bias))
    views = [view for it in given if (view := it.reshaped((*shape[:-2], *it.shape[-2:])))]
    if len(views) < len(given):
        return None
    problem = Attention(
        reads=(*first.reads, second.reads[1], *(tensor for _, tensor in bias)),
        writes=second.writes,
        views=(*views[:2], second.views[1], *views[2:]),
        scale=scale * first.scale,
    )
    reads = *source.reads, last.reads[1], *(value for value, _ in bias)
    return last._replace(problem=problem, reads=reads)
