"""What runs in NumPy after a Plan: index checks, and nodes whose shapes depend on data."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from convserve.checks import Array, Shape
from convserve.engine.detect.suppression import suppress
from convserve.errors import InvalidArgument, ResourceExhausted, shown
from convserve.ir.graph import IndexCheck
from convserve.ir.tensors import Form, stored_as
from convserve.model.pipeline import Node, Pipeline
from convserve.ops import sizes
from convserve.ops.base import Op
from convserve.ops.indexing import check_indices
from convserve.ops.selection import NonMaxSuppression

MAX_HOST_VALUES = 1 << 26  # in all the stage's results together


def handed_over(pipeline: Pipeline) -> list[str]:
    """The device's results that host nodes read. Constants are at hand already."""
    host, constants = pipeline.host_nodes, {it.name for it in pipeline.nodes if not it.inputs}
    names = (name for node in host.values() for name in node.inputs)
    return list(dict.fromkeys(it for it in names if it not in host and it not in constants))


@dataclass(frozen=True, eq=False)
class HostStage:
    """Takes the Plan's outputs: the named ones, those `handed_over`, then the checked indices."""

    pipeline: Pipeline
    forms: Mapping[str, Form]  # that the caller wants each output in, if it has four axes
    shapes: Mapping[str, Shape]  # of the device's tensors
    checks: Sequence[IndexCheck]

    def __call__(self, arrays: Sequence[Array]) -> dict[str, Array]:
        pipeline, given = self.pipeline, iter(arrays)
        host = pipeline.host_nodes
        direct = {name: next(given) for name, it in pipeline.outputs.items() if it not in host}
        values = {name: next(given) for name in self._handed_over}
        for check, indices in zip(self.checks, given, strict=True):
            try:
                check_indices(indices, check.length)
            except InvalidArgument as error:
                raise InvalidArgument(f"node {shown(check.node)}: {error}") from None
        self._run(values)
        return {
            name: direct[name] if name in direct else _arranged(values[source], self.forms[name])
            for name, source in pipeline.outputs.items()
        }

    @cached_property
    def _handed_over(self) -> list[str]:
        return handed_over(self.pipeline)

    @cached_property
    def _nodes(self) -> list[Node]:
        """The host's, and the constants that they read."""
        host = self.pipeline.host_nodes
        read = {name for node in host.values() for name in node.inputs}
        nodes = self.pipeline.nodes
        return [it for it in nodes if it.name in host or (it.name in read and not it.inputs)]

    def _run(self, values: dict[str, Array]) -> None:
        shapes, room = dict(self.shapes), MAX_HOST_VALUES
        for node in self._nodes:
            result = values[node.name] = self._evaluate(node, values, shapes, room)
            shapes[node.name], room = result.shape, room - result.size

    def _evaluate(
        self, node: Node, values: Mapping[str, Array], shapes: Mapping[str, Shape], room: int
    ) -> Array:
        inputs, dtype = [values[name] for name in node.inputs], self.pipeline.types[node.name]
        try:
            op = sizes.resolve(node.op, shapes)
            shape = op.output_shape(*(it.shape for it in inputs))
            if math.prod(shape) > room:
                raise ResourceExhausted(
                    f"node {shown(node.name)} may be {list(shape)}, but the nodes that run on the "
                    f"host can make at most {MAX_HOST_VALUES} values in all."
                )
            with np.errstate(all="ignore"):
                return np.asarray(_result(op, inputs) if all(shape) else np.empty(shape), dtype)
        except InvalidArgument as error:
            raise node.blamed(error) from None


def _result(op: Op, inputs: Sequence[Array]) -> Array:
    if isinstance(op, NonMaxSuppression):
        return op.select(inputs[0], inputs[1], suppress)
    return op.reference(*inputs)


def _arranged(array: Array, form: Form) -> Array:
    form = form if array.ndim == 4 else Form(dtype=form.dtype)
    return np.array(form.arrange(stored_as(array, form.dtype)))  # never a view of a constant
