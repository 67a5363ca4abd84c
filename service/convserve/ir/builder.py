"""What an op lowers itself with.

Reshapes, transposes, slices and broadcasts only change an operand's Access. Values are copied when
a problem needs them in order, so a chain of such ops costs one copy at most.
"""

import hashlib
import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np

from convserve.checks import Array, Shape, indexable
from convserve.errors import InvalidArgument
from convserve.ir.access import MOST_RUNS, Access, Span
from convserve.ir.constants import Constants
from convserve.ir.functions import FUNCTIONS, IDENTITY, Activation
from convserve.ir.graph import IndexCheck, Task, Value
from convserve.ir.problems import Elementwise, Problem, StridedCopy, View
from convserve.ir.problems.copy import Piece
from convserve.ir.problems.elementwise import Instruction, Literal
from convserve.ir.reference import solve
from convserve.ir.tensors import Form, Tensor, stored_as

_NEUTRAL = {"add": 0, "subtract": 0, "multiply": 1, "divide": 1, "power": 1}  # as second operands


class Operand(NamedTuple):
    value: Value
    dtype: str  # float32 for every real tensor, whatever form it gets
    access: Access

    @property
    def shape(self) -> Shape:
        return self.access.shape

    @property
    def base(self) -> "Operand":
        return self.seen(Access.whole(self.access.base))

    @property
    def tensor(self) -> Tensor:
        """Of its base."""
        return Tensor(self.access.base, Form(dtype=self.dtype))

    def seen(self, access: Access) -> "Operand":
        return Operand(self.value, self.dtype, access)

    def transposed(self, order: Iterable[int]) -> "Operand":
        return self.seen(self.access.transposed(order))

    def broadcast(self, shape: Shape) -> "Operand":
        return self.seen(self.access.broadcast(shape))


def broadcast_shape(*shapes: Shape) -> Shape:
    result = []
    for lengths in zip_longest(*map(reversed, shapes), fillvalue=1):
        result.append(next((n for n in lengths if n != 1), 1))
        if any(n != 1 and n != result[-1] for n in lengths):
            listed = " and ".join(str(list(shape)) for shape in shapes)
            raise InvalidArgument(f"shapes {listed} do not broadcast.")
    return tuple(result[::-1])


def digest(array: Array) -> Hashable:
    return array.dtype.name, array.shape, hashlib.sha256(array.tobytes()).digest()


def _is_small(problem: Problem) -> bool:
    """Whether NumPy can work it out at once, before any limit has been checked."""
    return problem.operations <= 1 << 16 and problem.moved_bytes <= 1 << 20


class Builder:
    def __init__(self, precision: str = "fp32", call_weights: bool = False) -> None:
        self.precision = precision
        self.call_weights = call_weights  # whether a layer's weights come with the call
        self.node = ""  # to which new tasks belong
        self.tasks: list[Task] = []
        self.constants: dict[Value, Constants] = {}
        # What a call gives besides the pipeline's inputs, by its owner and its role.
        self.extra_inputs: dict[tuple[Value, str], Tensor] = {}
        self.index_checks: list[IndexCheck] = []
        self.producers: dict[Value, Task] = {}
        self.numbers: dict[Value, float] = {}  # the real constants of one value
        self._stored: dict[Operand, Operand] = {}
        self.originals: dict[Value, Operand] = {}  # the view that each copy was made of

    def given(self, value: Value, shape: Shape, dtype: str = "float32") -> Operand:
        return Operand(value, dtype, Access.whole(shape))

    def extra_input(self, value: tuple[Value, str], tensor: Tensor) -> Operand:
        self.extra_inputs[value] = tensor
        return self.given(value, tensor.shape, tensor.form.dtype)

    def constant(self, array: Array, key: Hashable = None) -> Operand:
        """`key` is its `digest`, if that is at hand."""
        made = self.computed_constant(key or digest(array), array.shape, array.dtype, lambda: array)
        if array.size == 1 and made.dtype == "float32":
            self.numbers[made.value] = array.item()
        return made

    def computed_constant(
        self, key: Hashable, shape: Shape, dtype: Any, compute: Callable[[], Array]
    ) -> Operand:
        """`compute` runs only once the call has passed its limits, and not for a known `key`."""
        value, kind = (self.node, "constant", len(self.constants)), np.dtype(dtype)
        nbytes = math.prod(indexable(self.node, shape)) * kind.itemsize
        self.constants[value] = Constants(key, nbytes, lambda: [np.asarray(compute(), kind)])
        return self.given(value, shape, kind.name)

    def number(self, value: float, dtype: str = "float32") -> Operand:
        return self.constant(np.array(value, dtype))

    def emit(
        self,
        problem_type: type[Problem],
        inputs: Sequence[Operand],
        shape: Shape,
        dtype: str = "float32",
        constants: Constants | None = None,
        **fields: Any,
    ) -> Operand:
        stored = list(map(self.stored, inputs))
        result = self.given((self.node, len(self.tasks)), indexable(self.node, shape), dtype)
        problem = problem_type(
            reads=tuple(it.tensor for it in stored), writes=result.tensor, **fields
        )
        reads = tuple(it.value for it in stored)
        if all(it in self.constants for it in reads) and _is_small(problem):
            arrays = [self.constants[it].load()[0] for it in reads]
            values = solve(problem, arrays, constants.load() if constants else ())
            return self.constant(stored_as(values, dtype))
        self.tasks.append(Task(self.node, problem, reads, result.value, constants))
        self.producers[result.value] = self.tasks[-1]
        return result

    def stored(self, x: Operand) -> Operand:
        """With a tensor of its own, of its own shape."""
        if x.access.is_whole:
            return x
        if x not in self._stored:
            known = self.constants.get(x.value)
            if known and all(run.step for run in x.access.runs):
                self._stored[x] = self.computed_constant(
                    (known.key, x.access),
                    x.shape,
                    x.dtype,
                    lambda: x.access.of(np.asarray(known.load()[0], order="C")).reshape(x.shape),
                )
            else:
                self._stored[x] = self.assemble(x.shape, [(x, Access.whole(x.shape))])
                self.originals[self._stored[x].value] = x
        return self._stored[x]

    def assemble(
        self, shape: Shape, parts: Sequence[tuple[Operand, Access]], fill: float | None = None
    ) -> Operand:
        """A new tensor with each operand at a view of it, whose axes are single runs."""
        pieces = []
        for x, place in parts:
            target = place.reshaped([run.length for run in x.access.runs])
            assert target is not None
            pieces.append(Piece(x.access, target))
        bases = [x.base for x, _ in parts]
        return self.emit(StridedCopy, bases, shape, bases[0].dtype, pieces=(*pieces,), fill=fill)

    def reshape(self, x: Operand, shape: Shape) -> Operand:
        if (access := x.access.reshaped(shape)) is not None:
            return x.seen(access)
        return self.emit(View, [x], shape, x.dtype)

    def slice(self, x: Operand, axis: int, span: Span) -> Operand:
        if (access := x.access.sliced(axis, span)) is not None:
            return x.seen(access)
        return self.slice(self.stored(x), axis, span)

    def broadcast(self, x: Operand, shape: Shape) -> Operand:
        wide = x.broadcast(shape)
        return wide if len(wide.access.runs) <= MOST_RUNS else self.stored(x).broadcast(shape)

    def activate(self, activation: Activation, x: Operand) -> Operand:
        kind, alpha, beta = activation
        return x if activation == IDENTITY else self.apply(kind, x, alpha=alpha, beta=beta)

    def apply(
        self,
        function: str,
        *operands: Operand | float,
        alpha: float = 0.0,
        beta: float = 0.0,
        dtype: str | None = None,
    ) -> Operand:
        """One of FUNCTIONS, broadcast. `dtype` is the result's, if not that of the operands."""
        tensors = [it for it in operands if isinstance(it, Operand)]
        own = next((it.dtype for it in tensors if it.dtype != "bool"), "bool")
        shape = broadcast_shape(*(it.shape for it in tensors))
        given = [it if isinstance(it, Operand) else self.number(it, own) for it in operands]
        read = list(dict.fromkeys(it for it in given if it.value not in self.numbers)) or given[:1]
        slots = (read.index(it) if it in read else Literal(self.numbers[it.value]) for it in given)
        if (
            read == given[:1]
            and read[0].shape == shape
            and len(given) == 2
            and (self.numbers.get(given[1].value, math.nan) == _NEUTRAL.get(function))
        ):
            return read[0]
        views, back = self._aligned(read, shape)
        result = self.emit(
            Elementwise,
            views,
            broadcast_shape(*(it.shape for it in views)),
            dtype or ("bool" if FUNCTIONS[function].domain == "test" else own),
            chain=(Instruction(function, tuple(slots), alpha, beta),),
            integer=own.startswith("int"),
        )
        return result.seen(back) if back else result.broadcast(shape)

    def _aligned(
        self, operands: Sequence[Operand], shape: Shape
    ) -> tuple[list[Operand], Access | None]:
        """The operands with one rank, and how to see their result if it is not of that shape.

        A function of a rearranged tensor is applied to that tensor as it lies. The rearranging may
        then cancel against a later one, and the function may fuse with the tensor's producer.
        """
        wide = [it.access.broadcast(shape) for it in operands]
        own = [access.compacted() for access in wide]
        leaders = [
            access
            for access, x in zip(wide, operands, strict=True)
            if access.is_permutation and x.value not in self.constants
        ]
        leader = max(leaders, key=lambda it: (len(it.base) == 4, it.is_whole), default=None)
        if leader and not leader.is_whole:
            moved = [it.compacted() for access in wide if (it := leader.undone(access))]
            if len(moved) == len(own) and [it.shape for it in moved].count(leader.base) <= [
                it.shape for it in own
            ].count(shape):
                return list(map(Operand.seen, operands, moved)), leader
        return list(map(Operand.seen, operands, own)), None
