"""The onnx package's own float cases for our operators: each passes, or is refused by name."""

import importlib
import re
import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test.case import node as node_cases

import convserve as cs

# The package's modules of cases, each with those that are refused and the words that say why.
REFUSED = {
    "add": {},
    "averagepool": {"3d": "in 3 dimensions"},
    "batch_normalization": {"training_mode": "with training_mode 1"},
    "clip": {},
    "concat": {},
    "conv": {},
    "convtranspose": {"3d": "in 3 dimensions"},
    "div": {},
    "dropout": {"mask": "with more than one result", "training": "in training mode"},
    "expand": {},
    "flatten": {},
    "gather": {"2d_indices": "with anything but a list"},
    "gemm": {},
    "globalaveragepool": {},
    "globalmaxpool": {},
    "hardsigmoid": {},
    "hardswish": {},
    "identity": {},
    "leakyrelu": {},
    "matmul": {"_(1d|3d|4d|bcast)": "with weights that are not one matrix"},
    "max": {"": "of anything but a tensor and one number"},
    "maxpool": {"3d": "in 3 dimensions", "argmax": "with more than one result"},
    "min": {"": "of anything but a tensor and one number"},
    "mul": {},
    "neg": {},
    "pad": {"to_empty": "with an empty result"},
    "prelu": {},
    "reducemax": {},
    "reducemean": {},
    "relu": {},
    "reshape": {},
    "resize": {
        "cubic": "with mode 'cubic'",
        "tf_crop|_symmetric": "with coordinate_transformation_mode",
        "antialias": "with antialias 1",
        "not_larger|not_smaller": "with keep_aspect_ratio_policy",
    },
    "sigmoid": {},
    "slice": {"start_out_of_bounds": "with an empty result"},
    "softmax": {},
    "split": {},
    "squeeze": {},
    "sub": {},
    "sum": {},
    "swish": {},
    "transpose": {},
    "unsqueeze": {},
    "upsample": {},
}
# Other operators take their weights and settings from the file, and only data from the call.
ALL_INPUTS_ARE_DATA = ("Add", "Concat", "Div", "Mul", "PRelu", "Sub", "Sum")


def float_cases(module):
    """The package makes a module's cases when it is imported."""
    with warnings.catch_warnings(action="ignore"):
        importlib.import_module(f"{node_cases.__name__}.{module}")
    return [case for case in node_cases._NodeTestCases if is_float_case_of(module, case)]


def is_float_case_of(module, case):
    """Not those with an empty input, which no tensor of ours is."""
    if [node.op_type.lower() for node in case.model.graph.node] != [module.replace("_", "")]:
        return False
    data = case.data_sets[0][0][0]
    return isinstance(data, np.ndarray) and data.dtype == np.float32 and data.size > 0


def with_constants(case):
    model, inputs = onnx.ModelProto(), {}
    model.CopyFrom(case.model)
    for declared, value in zip(model.graph.input, case.data_sets[0][0], strict=True):
        if not inputs or model.graph.node[0].op_type in ALL_INPUTS_ARE_DATA:
            inputs[declared.name] = value
        else:
            tensor = onnx.numpy_helper.from_array(np.asarray(value), declared.name)
            model.graph.initializer.append(tensor)
    return model, inputs


@pytest.mark.parametrize("module", REFUSED)
def test_cases_pass_or_are_refused_by_name(client, target, module):
    assert float_cases(module)
    for case in float_cases(module):
        model, inputs = with_constants(case)
        reasons = [why for names, why in REFUSED[module].items() if re.search(names, case.name)]
        if reasons:
            with pytest.raises(cs.Error, match=f"{model.graph.node[0].op_type} {reasons[0]}"):
                cs.from_onnx(model)
            continue
        client.register("case", cs.from_onnx(model), replace=True)
        outputs = client.run_detailed("case", inputs, device=target).outputs.values()
        for actual, expected in zip(outputs, case.data_sets[0][1], strict=True):
            assert actual.shape == np.shape(expected), case.name
            np.testing.assert_allclose(actual, expected, case.rtol, 1e-5, err_msg=case.name)
