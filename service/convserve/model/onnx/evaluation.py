"""Any other standard operator on constants, worked out by the onnx package's own evaluator."""

import math

import numpy as np
import onnx
from onnx import helper, numpy_helper, shape_inference

from convserve.errors import ResourceExhausted
from convserve.model.onnx.folding import MAX_GROWTH
from convserve.model.onnx.operator import Operator, Value
from convserve.model.onnx.reading import computable
from convserve.model.onnx.refusals import Unsupported

_UNPREDICTABLE = ("Random", "Bernoulli", "Multinomial", "Dropout")


def evaluate(op: Operator, node: onnx.NodeProto) -> list[Value]:
    from onnx.reference import ReferenceEvaluator  # slow to load, and seldom needed

    if op.kind.startswith(_UNPREDICTABLE) or any(it.HasField("g") for it in node.attribute):
        raise Unsupported("")
    arrays = {name: op.constant(index) for index, name in enumerate(node.input) if name}
    outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
    constants = [numpy_helper.from_array(np.asarray(it), name) for name, it in arrays.items()]
    graph = helper.make_graph([node], "constant", [], outputs, constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid(node.domain, op.opset)])
    for output in shape_inference.infer_shapes(model).graph.output:
        kind = output.type.tensor_type
        if not kind.HasField("shape") or kind.elem_type == onnx.TensorProto.STRING:
            raise Unsupported("")
        if math.prod(shape := [axis.dim_value or 1 for axis in kind.shape.dim]) > MAX_GROWTH:
            raise ResourceExhausted(
                f"it makes a constant of shape {shape}; the most is {MAX_GROWTH} values."
            )
    results = iter(ReferenceEvaluator(model).run(None, {}))
    return [computable(np.asarray(next(results) if name else 0)) for name in node.output]
