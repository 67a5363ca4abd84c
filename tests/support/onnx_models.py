"""Small ONNX models written as text, and two ways to run a model that need no kernel of ours."""

from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

from convserve.engine.lower.lowering import lower
from convserve.engine.run.call import make_call
from convserve.ir import reference

FIXTURES = Path(__file__).parents[1] / "onnx" / "fixtures"


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def parse(inputs, body, outputs="y", opset=18, **constants):
    """`parse("float[n,3,8,8] x", "y = Conv(x, w)", w=...)`. Lists of integers become int64."""
    results = ", ".join(f"float {name}" for name in outputs.split())
    header = f'<ir_version: 10, opset_import: ["": {opset}, "custom": 1]>'
    model = onnx.parser.parse_model(f"{header} test ({inputs}) => ({results}) {{ {body} }}")
    for output in model.graph.output:
        output.ClearField("type")
    for name, value in constants.items():
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    return model


def by_onnxruntime(model, inputs):
    """Outputs by name. `model` is a path or a ModelProto."""
    import onnxruntime  # here, since importing it crashes under Debian's qemu

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    session = onnxruntime.InferenceSession(source, options)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(names, inputs), strict=True))


def by_reference(pipeline, inputs):
    """Outputs by name, from the engine's float64 reference."""
    call = make_call(pipeline, inputs)
    graph = lower(pipeline, call.signature)
    given = {port.value: array for port, array in zip(graph.input_ports, call.arrays, strict=True)}
    values = reference.solve_all(graph.tasks, given, graph.constants)
    arrays = [values[port.value].reshape(port.tensor.shape) for port in graph.output_ports]
    return (
        graph.finish(arrays) if graph.finish else dict(zip(pipeline.outputs, arrays, strict=True))
    )


def assert_close(actual, expected, share=1e-4):
    """Within `share` of the largest expected value."""
    assert actual.shape == expected.shape
    largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=share * largest)
