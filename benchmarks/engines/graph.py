"""An ONNX classifier as a plain list, for the engines that do not read ONNX."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np


@dataclass
class Operator:
    kind: str
    inputs: list[str]
    output: str
    constants: list[np.ndarray]
    attributes: dict[str, Any]

    def window(self) -> tuple[list[int], list[int], list[int]]:
        """Strides, dilations and pads."""
        get = self.attributes.get
        return get("strides", [1, 1]), get("dilations", [1, 1]), get("pads", [0] * 4)


def read_graph(model: Path) -> tuple[str, list[int], list[Operator]]:
    """The input's name and shape, and the operators; the last one makes the output."""
    import onnx  # only converting needs it, and it would count towards a peer's memory

    graph = onnx.load(model).graph
    constants = {it.name: onnx.numpy_helper.to_array(it) for it in graph.initializer}
    operators = [
        Operator(
            kind=node.op_type,
            inputs=[name for name in node.input if name not in constants],
            output=node.output[0],
            constants=[constants[name] for name in node.input if name in constants],
            attributes={it.name: onnx.helper.get_attribute_value(it) for it in node.attribute},
        )
        for node in graph.node
    ]
    shape = [axis.dim_value for axis in graph.input[0].type.tensor_type.shape.dim]
    return graph.input[0].name, shape, operators
