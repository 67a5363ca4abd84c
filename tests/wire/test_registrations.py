from dataclasses import fields

import numpy as np
import pytest
from google.protobuf.json_format import ParseDict

import convserve as cs
from convserve import errors, ops
from convserve.model.description import content_hash, describe
from convserve.model.options import CallShape, LayerOptions, checked_layer_name
from convserve.model.pipeline import as_pipeline
from convserve.ops.base import OPS
from convserve.v1 import pipeline_pb2
from convserve.v1 import service_pb2 as pb
from convserve.wire.layers import Upload, encode_outline, encode_registration
from tests.support.every_op import EVERY_OP, alone
from tests.support.filters import whole_numbers

OPTIONS = LayerOptions("fp32-strict", "opencl:1", (CallShape({"x": (1, 4, 4, 2)}, "nhwc"),), 0.001)


def received(messages):
    first, *rest = (pb.RegisterLayerRequest.FromString(it.SerializeToString()) for it in messages)
    upload = Upload(first)
    for message in rest:
        upload.add(upload.chunk_of(message))
    return upload, upload.finish()


def version(pipeline):
    return content_hash(*describe(pipeline))


def typed(op, *chunks, **more):
    """A registration of one op, as a client in another language would write it."""
    graph = {
        "inputs": [{"name": "x"}],
        "nodes": [{"name": "n", "inputs": ["x"], **op}],
        "outputs": [{"name": "y", "node": "n"}],
    }
    registration = {"name": "a", "pipeline": graph, **more}
    first = ParseDict({"registration": registration}, pb.RegisterLayerRequest())
    return received([first, *(pb.RegisterLayerRequest(chunk=it) for it in chunks)])[1]


def test_every_op_is_tried():
    assert {op.tag for op in EVERY_OP} == OPS.keys()


def test_a_message_has_only_fields_of_its_op():
    for it in pipeline_pb2.Node.DESCRIPTOR.oneofs_by_name["op"].fields:
        if it.name != "operator":
            assert set(it.message_type.fields_by_name) <= {it.name for it in fields(OPS[it.name])}


@pytest.mark.parametrize(
    ("operator", "words"),
    [
        ({"op": "nothing"}, "op is 'nothing'"),
        ({"op": "cast"}, "cast.dtype is missing"),
        (
            {"op": "softmax", "arguments": {"axes": {"whole": 1}}},
            "an argument of softmax is 'axes'",
        ),
        ({"op": "softmax", "arguments": {"axis": {"text": "1"}}}, "axis is '1'"),
        ({"op": "softmax", "arguments": {"axis": {}}}, "argument 'axis' is None"),
        ({"op": "reshape", "arguments": {"shape": {"list": {"items": [{"list": {}}]}}}}, "'list'"),
    ],
)
def test_a_bad_operator_is_explained(operator, words):
    with pytest.raises(cs.Error, match="node 'n'") as caught:
        typed({"operator": operator})
    assert words in str(caught.value)


@pytest.mark.parametrize("op", EVERY_OP, ids=lambda op: op.tag)
def test_an_op_arrives_as_it_left(op):
    pipeline = alone(op)
    upload, arrived = received(encode_registration("a", pipeline, OPTIONS, True))
    assert version(arrived) == version(pipeline)
    assert (upload.name, upload.options, upload.replace) == ("a", OPTIONS, True)


def test_weights_travel_in_chunks_and_an_outline_has_none():
    pipeline = as_pipeline(cs.Conv2d(whole_numbers((300, 256, 3, 3)), np.arange(300)))
    messages = list(encode_registration("a", pipeline, LayerOptions(), False))
    assert [len(it.chunk) for it in messages] == [0, *[2**18] * 10, 300 * (2304 + 1) * 4 % 2**18]
    assert version(received(messages)[1]) == version(pipeline)
    assert encode_outline(pipeline).ByteSize() < 200


def test_fields_left_out_have_the_defaults_of_python():
    weight = {"shape": [1, 1, 1, 2], "values": [1, 2]}
    for op, expected in [
        ({"conv": {"weight": weight}}, cs.Conv2d([[[[1.0, 2.0]]]])),
        ({"softmax": {}}, ops.Softmax()),
        ({"split": {"parts": 2}}, ops.Split(2, 0)),
        ({"pool": {"kind": 1, "kernel": {"height": 2, "width": 2}}}, ops.Pool("max", 2)),
        ({"image": {"format": 1, "size": {"height": 2, "width": 2}}}, ops.Image("rgb", 2)),
    ]:
        assert version(typed(op)) == version(
            cs.Pipeline("x", [cs.Node("n", expected, "x")], {"y": "n"})
        )


def conv(weight=None, **more):
    return {"conv": {"weight": {"shape": [1, 1, 1, 1], **(weight or {"values": [1]})}, **more}}


@pytest.mark.parametrize(
    ("op", "chunks", "length", "message"),
    [
        ({}, [], 0, "op is missing"),
        ({"conv": {}}, [], 0, "conv.weight is missing"),
        (conv(activation=99), [], 0, "activation is 99"),
        (conv(groups=0), [], 0, "groups is 0"),
        (conv(padding={"same": 1, "top": 1}), [], 0, "padding.same"),
        (conv({"values": [1], "offset": 0}), [], 0, "exactly one of"),
        (conv({"values": [1, 2]}), [], 0, "weight has 8 bytes; expected 4"),
        (conv({"shape": [2**32, 2**32, 1, 1], "data": ""}), [], 0, f"expected {2**66}"),
        (conv({"shape": [-1, -1, 1, 1], "values": [1]}), [], 0, "weight.shape"),
        (conv({"offset": 2**63}), [bytes(4)], 4, "weight.offset"),
        (conv({"offset": 0}, bias={"shape": [1], "offset": 0}), [bytes(4)], 4, "bias.offset"),
        (conv({"offset": 0}), [bytes(2)], 4, "the 2 bytes that arrived"),
        (conv({"offset": 0}), [bytes(4), bytes(1)], 4, "the 5 bytes that arrived"),
        (conv({"offset": 0}), [bytes(8)], 8, "the 4 bytes of the weights"),
        ({"transpose": {"order": list(range(1000))}}, [], 0, "at most 6"),
    ],
)
def test_a_bad_registration_is_refused_with_the_cause(op, chunks, length, message):
    with pytest.raises(errors.InvalidArgument, match=message):
        typed(op, *chunks, chunk_bytes=length)


@pytest.mark.parametrize("name", ["", ".a", "a/b", "a\n", "é", "a" * 129, 7])
def test_bad_layer_names(name):
    with pytest.raises(errors.InvalidArgument, match="name is"):
        checked_layer_name(name)


@pytest.mark.parametrize(
    "bad",
    [
        {"precision": "fp64"},
        {"policy": "gpu"},
        {"batch_delay": -1},
        {"batch_delay": float("nan")},
        {"tune_shapes": [(1, 0)]},
        {"tune_shapes": [(1,)] * 65},
    ],
)
def test_bad_options(bad):
    with pytest.raises(errors.InvalidArgument, match=r"expected"):
        LayerOptions(**bad)


def test_options_survive_the_store():
    assert LayerOptions.rebuild(OPTIONS.describe()) == OPTIONS
    with pytest.raises(errors.InvalidArgument, match="options is"):
        LayerOptions.rebuild({"tune_shapes": [], "colour": "red"})
