"""A Filter's arrays have fewer than four axes. Kernels take them as images, where they lie."""

from collections.abc import Sequence

from convserve.ir.builder import Builder, Operand
from convserve.ir.graph import Port, Value
from convserve.ir.tensors import Form, Tensor
from convserve.model.pipeline import Pipeline
from convserve.ops.filter import Filter


class Pictures:
    def __init__(self, pipeline: Pipeline, graph: Builder) -> None:
        self._graph = graph
        filters = [(it, it.op) for it in pipeline.nodes if isinstance(it.op, Filter)]
        self._readers: dict[Value, Filter] = {node.inputs[0]: op for node, op in filters}
        self._results = {node.name for node, _ in filters}
        self.arrays: dict[Value, Tensor] = {}  # as `Graph.arrays`

    def input(self, port: Port, operand: Operand) -> tuple[Port, Operand]:
        """The same two, or those of the image that a Filter sees in them."""
        name, tensor = port
        if name not in self._readers or len(tensor.shape) == 4:
            return port, operand
        axes = self._readers[name].axes(tensor.shape)
        image = self._graph.given(name, axes.image)
        self.arrays[name] = tensor
        return _as_image(image, tensor.form.dtype), axes.from_image(self._graph, image)

    def lone_output(self, wanted: Sequence[tuple[str, Operand, Form]]) -> tuple[Port, ...]:
        """A Filter's image, if all that is wanted is that with its channels last."""
        if len(wanted) != 1:
            return ()
        ((node, result, form),) = wanted
        image = result.base
        if node not in self._results or len(result.shape) == 4 or len(image.shape) != 4:
            return ()
        if image.access.transposed((0, 2, 3, 1)).reshaped(result.shape) != result.access:
            return ()
        self.arrays[image.value] = Tensor(result.shape, Form(dtype=form.dtype))
        return (_as_image(image, form.dtype),)


def _as_image(image: Operand, dtype: str) -> Port:
    layout = "nhwc" if image.shape[1] > 1 else "nchw"
    return Port(image.value, Tensor(image.shape, Form(layout, dtype)))
