"""From a pipeline's nodes to the problems that back ends solve. Arithmetic only."""

import hashlib
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from convserve import checks, ops
from convserve.checks import Array, Shape
from convserve.engine.lower.cold_weights import mark_cold_weights
from convserve.engine.lower.fusion import fuse, prune
from convserve.engine.lower.signature import Signature
from convserve.ir import problems
from convserve.ir.constants import Constants
from convserve.ir.graph import Graph, Port, Task, Value
from convserve.ir.problems import IDENTITY, Activation, Problem
from convserve.ir.resampling import resize_tables
from convserve.ir.separable import is_separable
from convserve.ir.tensors import Form, Tensor
from convserve.model import sizes
from convserve.model.ops.base import Op
from convserve.model.pipeline import Pipeline
from convserve.model.precision import TOLERANCES


def lower(pipeline: Pipeline, signature: Signature, precision: str = "fp32") -> Graph:
    """Raises InvalidArgument for shapes that the pipeline cannot take."""
    checks.one_of("precision", precision, TOLERANCES)
    shapes = signature.shapes(pipeline)
    lowering = _Lowering(shapes, precision, signature.call_weights)
    for node in pipeline.nodes:
        lowering.add(node.name, sizes.resolve(node.op, shapes), node.inputs)

    names = [item.name for item in pipeline.inputs]
    frames = pipeline.image_stages
    inputs = list(map(Port, names, signature.inputs))
    mapping = Tensor((8,), Form(dtype="int32"))
    inputs += [Port((name, "mapping"), mapping) for name in names if name in frames]
    if signature.call_weights:
        task = lowering.tasks[0]
        inputs += map(Port, task.reads[1:], task.problem.reads[1:])
    outputs = tuple(map(Port, pipeline.outputs.values(), signature.outputs(shapes, pipeline)))
    results = {port.value for port in outputs}
    tasks = mark_cold_weights(fuse(prune(lowering.tasks, results), results))
    return Graph(tuple(inputs), outputs, tuple(tasks), lowering.constants, precision)


def _activation(op: ops.Activation | str) -> Activation:
    if isinstance(op, str):
        return IDENTITY if op == "none" else _activation(ops.Activation(op))
    if op.kind in ("relu", "relu6"):
        return Activation("clip", 0.0, 6.0 if op.kind == "relu6" else math.inf)
    return Activation(op.kind, op.alpha or 0.0, op.beta or 0.0)


def _bias(op: ops.Conv2d | ops.ConvTranspose2d) -> Array:
    return np.zeros(op.out_channels, np.float32) if op.bias is None else op.bias


class _Lowering:
    def __init__(self, shapes: dict[str, Shape], precision: str, call_weights: bool) -> None:
        self.tasks: list[Task] = []
        self.constants: dict[Value, Constants] = {}
        self._shapes: dict[Value, Shape] = dict(shapes.items())
        self._precision = precision
        self._call_weights = call_weights

    def add(self, name: str, op: Op, inputs: Sequence[str]) -> None:
        shape = self._shapes[inputs[0] if inputs else name]
        match op:
            case ops.Conv2d():
                self._convolution(name, op, inputs[0])
            case ops.ConvTranspose2d():
                self._transposed_convolution(name, op, inputs[0])
            case ops.Constant(value=value):
                digest = hashlib.sha256(value.tobytes()).hexdigest()
                self.constants[name] = Constants(digest, value.nbytes, lambda: [value])
            case ops.Activation():
                self._emit(name, problems.Activate, inputs, activation=_activation(op))
            case ops.Binary(kind=kind):
                operands = [self._ranked(name, i, source) for i, source in enumerate(inputs)]
                self._emit(name, problems.Binary, operands, kind=kind)
            case ops.Softmax(axis=axis):
                self._emit(name, problems.Softmax, inputs, axis=axis % len(shape))
            case ops.Concat(axis=axis):
                self._emit(name, problems.Concat, inputs, axis=axis % len(shape))
            case ops.Flatten() | ops.Reshape():
                self._view(name, inputs[0], name)
            case ops.Slice() | ops.Split():
                kept = op.ranges(shape)
                steps = [axis.step if len(axis) > 1 else 1 for axis in kept]
                self._gather(name, inputs, starts=[axis.start for axis in kept], steps=steps)
            case ops.Pad(before=before, value=fill):
                self._gather(name, inputs, starts=[-n for n in sizes.resolved(before)], fill=fill)
            case ops.Transpose(order=order):
                self._gather(name, inputs, order=order)
            case ops.GlobalPool(kind=kind):
                self._emit(name, problems.Pool, inputs, kind=kind, kernel=shape[2:])
            case ops.Pool():
                self._pool(name, op, inputs[0])
            case ops.Resize():
                self._resize(name, op, inputs[0])
            case ops.Image():
                mapping = (inputs[0], "mapping")
                self._emit(name, problems.Frame, inputs, extra=[mapping], stage=op)
            case _:
                raise TypeError(f"no lowering for {type(op).__name__}")

    def _emit(
        self,
        node: str,
        solves: type[Problem],
        inputs: Sequence[Value],
        *,
        writes: Value = None,
        extra: Sequence[Value] = (),
        constants: Constants | None = None,
        **fields: Any,
    ) -> None:
        writes = writes or node
        shapes = tuple(self._shapes[value] for value in inputs)
        problem = solves(inputs=shapes, output_shape=self._shapes[writes], **fields)
        self.tasks.append(Task(node, problem, (*inputs, *extra), writes, constants))

    def _view(self, node: str, source: Value, writes: Value) -> None:
        if source in self.constants:
            self.constants[writes] = self.constants[source]
        else:
            self._emit(node, problems.View, [source], writes=writes)

    def _ranked(self, node: str, position: int, source: str) -> Value:
        """An operand with the result's number of axes."""
        missing = len(self._shapes[node]) - len(self._shapes[source])
        if not missing:
            return source
        self._shapes[node, position] = (1,) * missing + self._shapes[source]
        self._view(node, source, (node, position))
        return node, position

    def _gather(
        self,
        name: str,
        inputs: Sequence[str],
        order: Sequence[int] = (),
        starts: Sequence[int] = (),
        steps: Sequence[int] = (),
        fill: float = 0.0,
    ) -> None:
        rank = len(self._shapes[name])
        self._emit(
            name,
            problems.Gather,
            inputs,
            order=tuple(order or range(rank)),
            starts=tuple(starts or [0] * rank),
            steps=tuple(steps or [1] * rank),
            fill=fill,
        )

    def _pool(self, name: str, op: ops.Pool, source: str) -> None:
        _, _, height, width = self._shapes[source]
        self._emit(
            name,
            problems.Pool,
            [source],
            kind=op.kind,
            kernel=op.kernel,
            stride=op.stride,
            dilation=op.dilation,
            pads=op.pads((height, width)),
            count_padding=op.count_padding,
        )

    def _resize(self, name: str, op: ops.Resize, source: str) -> None:
        before, after = self._shapes[source][2:], self._shapes[name][2:]
        tables = Constants((op, before), 12 * sum(after), lambda: resize_tables(op, before, after))
        self._emit(name, problems.Resize, [source], constants=tables, bilinear=op.mode != "nearest")

    def _precision_for(self, op: ops.Conv2d | ops.ConvTranspose2d) -> str:
        """Weights that come with a call could be of any size."""
        if self._precision != "fp16":
            return self._precision
        return "fp16" if not self._call_weights and op.suits_half else "fp32"

    def _convolution(self, name: str, op: ops.Conv2d, source: str) -> None:
        _, _, height, width = self._shapes[source]
        pads = op.pads((height, width))
        stored = Constants(
            (op.weights_digest, op.flip),
            4 * (op.weight.size + op.out_channels),
            lambda: [op.float_weight(), _bias(op)],
        )
        self._emit(
            name,
            problems.Convolve,
            [source],
            extra=[(name, "weight"), (name, "bias")] if self._call_weights else (),
            constants=None if self._call_weights else stored,
            kernel=op.kernel,
            stride=op.stride,
            # A lone tap has no spacing, and algorithms need not know that.
            dilation=tuple(d if k > 1 else 1 for d, k in zip(op.dilation, op.kernel, strict=True)),
            pads=pads,
            padding_mode=op.padding_mode if any(pads) else "zeros",
            groups=op.groups,
            activation=_activation(op.activation),
            precision=self._precision_for(op),
            call_weights=self._call_weights,
            separable=not self._call_weights and is_separable(op),
        )

    def _transposed_convolution(self, name: str, op: ops.ConvTranspose2d, source: str) -> None:
        """Every tap's product by a 1x1 convolution, so that none is spent on inserted zeros."""
        batch, _, height, width = self._shapes[source]
        taps = math.prod(op.kernel)
        products = (name, "products")
        self._shapes[products] = checks.indexable(
            name, (batch, op.out_channels * taps, height, width)
        )

        def pointwise() -> list[Array]:
            grouped = op.weight.reshape(op.groups, op.in_channels // op.groups, -1, taps)
            weight = grouped.transpose(0, 3, 2, 1).reshape(op.out_channels * taps, -1, 1, 1)
            return [np.ascontiguousarray(weight), np.zeros(len(weight), np.float32)]

        key = (op.weights_digest, op.groups)
        self._emit(
            name,
            problems.Convolve,
            [source],
            writes=products,
            constants=Constants((*key, "products"), op.weight.nbytes, pointwise),
            kernel=(1, 1),
            groups=op.groups,
            precision=self._precision_for(op),
        )
        self._emit(
            name,
            problems.Overlap,
            [products],
            constants=Constants((*key, "bias"), 4 * op.out_channels, lambda: [_bias(op)]),
            kernel=op.kernel,
            stride=op.stride,
            dilation=op.dilation,
            pads=op.pads(),
            groups=op.groups,
            activation=_activation(op.activation),
        )
