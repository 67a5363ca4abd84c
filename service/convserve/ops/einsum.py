"""Einstein summation, as sums and matrix products."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from convserve import checks
from convserve.checks import Array, Shape
from convserve.errors import InvalidArgument, invalid
from convserve.ir.access import Span
from convserve.ir.builder import Builder, Operand
from convserve.ops.base import Op
from convserve.ops.matmul import multiply
from convserve.ops.reduce import reduce

_TERM = r"[A-Za-z]{0,6}(\.\.\.[A-Za-z]{0,6})?"
_EQUATION = re.compile(f"{_TERM}(,{_TERM})*(->{_TERM})?")
_DOTTED = "012345"  # the labels of the axes that "..." stands for


@dataclass(frozen=True)
class Einsum(Op):
    """As `numpy.einsum`. Operands are multiplied from left to right."""

    tag = "einsum"
    arity = None
    equation: str

    def __post_init__(self) -> None:
        plain = self.equation.replace(" ", "") if isinstance(self.equation, str) else "?"
        if not _EQUATION.fullmatch(plain):
            raise invalid("equation", self.equation, "one such as 'bij,bjk->bik'")
        self._keep(equation=plain)

    def labels(self, ranks: Sequence[int]) -> tuple[list[str], str]:
        """A letter or digit for each axis of each input, and of the output."""
        left, arrow, right = self.equation.partition("->")
        terms = left.split(",")
        dotted = [rank - len(it.replace("...", "")) for it, rank in zip(terms, ranks, strict=False)]
        if len(terms) != len(ranks) or any(
            n < 0 or (n and "." not in it) for it, n in zip(terms, dotted, strict=True)
        ):
            raise invalid("equation", self.equation, f"one for inputs of {list(ranks)} axes")
        inputs = [
            it.replace("...", _DOTTED[len(_DOTTED) - n :])
            for it, n in zip(terms, dotted, strict=True)
        ]
        if not arrow:
            right = "..." + "".join(
                sorted(it for it, n in Counter(left).items() if n == 1 and it.isalpha())
            )
        output = right.replace("...", _DOTTED[len(_DOTTED) - max(dotted) :])
        if len(set(output) & set("".join(inputs))) < len(output) or len(output) > checks.MAX_RANK:
            expected = f"a result of at most {checks.MAX_RANK} of the inputs' labels, each once"
            raise invalid("equation", self.equation, expected)
        return inputs, output

    def _lengths(self, shapes: Sequence[Shape]) -> dict[str, int]:
        lengths: dict[str, int] = {}
        for term, shape in zip(self.labels(list(map(len, shapes)))[0], shapes, strict=True):
            for label, n in zip(term, shape, strict=True):
                known = lengths.setdefault(label, n)
                if shape[term.index(label)] != n or (known != n and 1 not in (known, n)):
                    listed = " and ".join(str(list(it)) for it in shapes)
                    raise InvalidArgument(f"shapes {listed} do not fit {self.equation!r}.")
                lengths[label] = n if known == 1 else known
        return lengths

    def output_shape(self, *inputs: Shape) -> Shape:
        lengths = self._lengths(inputs)
        return tuple(lengths[label] for label in self.labels(list(map(len, inputs)))[1])

    def lower(self, graph: Builder, *inputs: Operand) -> Operand:
        terms, output = self.labels([len(it.shape) for it in inputs])
        ready = []
        for at, (x, term) in enumerate(zip(inputs, terms, strict=True)):
            x, term = _diagonal(graph, x, term)
            others = output + "".join(terms[:at] + terms[at + 1 :])
            lone = [axis for axis, label in enumerate(term) if label not in others]
            kept = "".join(label for label in term if label in others)
            x = reduce(graph, "sum", x, lone)
            ready.append((graph.reshape(x, tuple(x.shape[term.index(it)] for it in kept)), kept))
        (y, labels), lengths = ready[0], self._lengths([it.shape for it in inputs])
        for at, (x, term) in enumerate(ready[1:], 2):
            later = output + "".join(terms[at:])
            y, labels = _contract(graph, (y, labels), (x, term), later, lengths)
        return y.transposed(map(labels.index, output))

    def reference(self, *inputs: Array) -> Array:
        return np.asarray(np.einsum(self.equation, *inputs, dtype=np.float64))


def _diagonal(graph: Builder, x: Operand, term: str) -> tuple[Operand, str]:
    """Takes the diagonal for each label that stands twice."""
    while (label := next((it for it in term if term.count(it) > 1), None)) is not None:
        pair = term.index(label), term.rindex(label)
        rest, n = [axis for axis in range(len(term)) if axis not in pair], x.shape[pair[0]]
        x = graph.reshape(x.transposed([*rest, *pair]), (*(x.shape[axis] for axis in rest), n * n))
        x, term = (
            graph.slice(x, len(rest), Span(0, n, n + 1)),
            "".join(term[axis] for axis in rest) + label,
        )
    return x, term


def _contract(
    graph: Builder,
    left: tuple[Operand, str],
    right: tuple[Operand, str],
    later: str,
    lengths: dict[str, int],
) -> tuple[Operand, str]:
    """The product, summed over the labels that are not needed `later`."""
    shared = [label for label in left[1] if label in right[1]]
    batch, depth = ([it for it in shared if (it in later) == kept] for kept in (True, False))
    rows, columns = ([it for it in term if it not in shared] for _, term in (left, right))

    def matrices(x: Operand, term: str, *groups: list[str]) -> Operand:
        x = graph.broadcast(x, tuple(lengths[label] for label in term))
        x = x.transposed(term.index(label) for group in groups for label in group)
        return graph.reshape(x, tuple(math.prod(map(lengths.__getitem__, it)) for it in groups))

    y = multiply(
        graph, matrices(*left, batch, rows, depth), matrices(*right, batch, depth, columns)
    )
    labels = "".join(batch + rows + columns)
    return graph.reshape(y, tuple(lengths[label] for label in labels)), labels
