"""The onnx package's own cases for every operator that we claim: each passes, or is refused."""

import re
import warnings
from collections import defaultdict
from functools import cache

import numpy as np
import onnx
import pytest
from onnx.backend.test.case import node as node_cases

import convserve as cs
from convserve.model.onnx.importer import RULES
from convserve.model.onnx.reading import OLDEST_OPSET
from tests.support.cases import SMALL
from tests.support.devices import prepare_on
from tests.support.onnx_models import by_onnxruntime

# The cases that are refused, by a pattern for their names, and the words that say why.
REFUSED = {
    "attention.*(softcap|_gqa_rank4_mask)": "with softcap",
    "attention.*window(?!_default)": "with left_window_size",
    "attention.*(with_past|qk_matmul)": "with more than one result",
    "attention.*(padded_kv|nonpad)": "with a cache of keys and values",
    "batchnorm.*training_mode": "with training_mode 1",
    "convtranspose_3d": "in 3 dimensions",
    "dropout.*mask|maxpool_with_argmax": "with more than one result",
    "training_dropout": "in training mode",
    "scatter.*_mean": "with reduction 'mean'",
    "pad_(negative_pads|to_empty)|slice_start_out_of_bounds": "with an empty result",
    "shape_(clip_end_negative|start_greater)": "with an empty result",
}
# These take all their inputs from the call. The others take weights and settings from the file.
DATA_INPUTS = {
    **dict.fromkeys(("Concat", "Einsum", "Max", "Mean", "Min", "Sum", "Where", "Attention"), 9),
    **dict.fromkeys(("Scatter", "ScatterElements", "ScatterND"), 3),
    **dict.fromkeys(("Gather", "GatherElements", "GatherND", "GridSample", "MatMul", "Gemm"), 2),
    **dict.fromkeys(("Add", "Sub", "Mul", "Div", "Mod", "Pow", "PRelu", "And", "Or", "Xor"), 2),
    **dict.fromkeys(("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"), 2),
    **dict.fromkeys(("NonMaxSuppression",), 2),
}
TYPES = ("float32", "float64", "int32", "int64", "bool")
# Their cases have only sizes, sequences or other types for inputs. test_operators.py has ours.
WITHOUT_CASES = {"Cast", "CastLike", "ConstantOfShape", "Range", "SequenceAt", "SplitToSequence"}

QUANTISED = {
    kind for kind in RULES if re.search("Q(Linear|Gemm)|uantize|Integer", kind)
}  # tested apart


@cache
def cases():
    """By operator: those of one node, on tensors of our types that are not empty."""
    with warnings.catch_warnings(action="ignore"):
        every = node_cases.collect_testcases()
    found = defaultdict(list)
    for case in every:
        inputs, outputs = case.data_sets[0]
        arrays = [it for it in (*inputs[:1], *outputs) if isinstance(it, np.ndarray | np.generic)]
        typed = len(arrays) == len(outputs) + 1 and all(it.dtype.name in TYPES for it in arrays)
        if len(case.model.graph.node) == 1 and typed and arrays[0].size:
            found[case.model.graph.node[0].op_type].append(case)
    return found


def with_constants(case):
    model, inputs = onnx.ModelProto(), {}
    model.CopyFrom(case.model)
    model.opset_import[0].version = max(model.opset_import[0].version, OLDEST_OPSET)
    if model.graph.node[0].op_type == "LayerNormalization":  # its statistics are for training
        del model.graph.output[1:]
    for declared, value in zip(model.graph.input, case.data_sets[0][0], strict=True):
        if len(inputs) < DATA_INPUTS.get(model.graph.node[0].op_type, 1):
            inputs[declared.name] = value
        else:
            tensor = onnx.numpy_helper.from_array(np.asarray(value), declared.name)
            model.graph.initializer.append(tensor)
    return model, inputs


@pytest.mark.parametrize("kind", sorted(RULES.keys() - WITHOUT_CASES - QUANTISED))
@pytest.mark.many_builds
def test_cases_pass_or_are_refused_by_name(device, kind):
    assert cases()[kind]
    # Each case costs an OpenCL runtime on a CPU several builds.
    few = SMALL or not (device.info.name == "cpu" or device.info.is_gpu)
    for case in cases()[kind][:1] if few else cases()[kind]:
        model, inputs = with_constants(case)
        reasons = [why for names, why in REFUSED.items() if re.search(names, case.name)]
        if reasons:
            with pytest.raises(cs.Error, match=reasons[0]):
                cs.from_onnx(model)
            continue
        pipeline = cs.from_onnx(model)
        y = prepare_on(device, pipeline)({it.name: inputs[it.name] for it in pipeline.inputs})
        outputs = y.values() if isinstance(y, dict) else [y]
        wanted = case.data_sets[0][1]
        if case.name.endswith("count_include_pad_is_1_ceil_mode_is_True"):
            # The package counts a window's overhang as padding. ONNX Runtime and PyTorch do not.
            wanted = by_onnxruntime(model, inputs).values()
        for actual, expected in zip(outputs, wanted, strict=False):
            dtype = "float32" if expected.dtype.kind == "f" else expected.dtype
            assert (actual.shape, actual.dtype) == (expected.shape, dtype), case.name
            np.testing.assert_allclose(actual, expected, case.rtol, 1e-5, err_msg=case.name)
