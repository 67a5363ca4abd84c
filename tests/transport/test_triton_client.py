"""The Open Inference Protocol, through the unmodified tritonclient in this same process."""

import ast
import queue

import grpc
import numpy as np
import pytest
import tritonclient.grpc as triton
from tritonclient.grpc import service_pb2, service_pb2_grpc

import convserve as cs
from convserve import ops
from convserve.wire import inference
from tests.support.detectors import FRAME, SCENE, detector, network, predictions
from tests.support.filters import assert_result, small_input, whole_numbers
from tests.support.frames import jpeg
from tests.support.server import PATIENCE
from tests.support.sharing import LAYER


@pytest.fixture
def foreign(server):
    with triton.InferenceServerClient(server.address) as client:
        yield client


def tensor(x, name="input"):
    return triton.InferInput(name, x.shape, triton.np_to_triton_dtype(x.dtype)).set_data_from_numpy(
        x
    )


def described(tensors):
    return [(it.name, it.datatype, list(it.shape)) for it in tensors]


def test_our_descriptors_agree_with_tritons():
    def check(ours):
        theirs = service_pb2.DESCRIPTOR.pool.FindMessageTypeByName(ours.full_name)
        for field in ours.fields:
            other = theirs.fields_by_name[field.name]
            assert (field.number, field.type) == (other.number, other.type), field.full_name
            if field.message_type:
                check(field.message_type)

    assert len(inference.SERVICE.methods) == 15
    for method in inference.SERVICE.methods:
        check(method.input_type)
        check(method.output_type)


def test_health_and_the_index(foreign, client):
    version = client.get("layer").version
    assert foreign.is_server_live() and foreign.is_server_ready()
    assert foreign.get_server_metadata().name == "convserve"
    assert all(foreign.is_model_ready("layer", it) for it in ("", "1", version))
    assert not any(foreign.is_model_ready(*it) for it in (["absent"], ["layer", "2"], ["../a"]))
    index = foreign.get_model_repository_index().models
    assert [it.name for it in index] == [it.name for it in client.list()]
    assert ("layer", version, "READY") in [(it.name, it.version, it.state) for it in index]


def test_metadata_and_configuration(foreign, client):
    nodes = [
        cs.Node("conv", LAYER, "x"),
        cs.Node("pool", ops.GlobalPool(), "conv"),
        cs.Node("scores", ops.Flatten(), "pool"),
    ]
    client.register("classifier", cs.Pipeline([cs.Input("x", (None, 2, 8, 8))], nodes, "scores"))
    classes = LAYER.out_channels
    for name, wanted, given in [
        ("layer", ("input", "FP32", [-1, 2, -1, -1]), ("output", "FP32", [-1, classes, -1, -1])),
        ("camera", ("frame", "UINT8", [-1, -1, -1, 3]), ("image", "FP32", [-1, 3, 4, 4])),
        ("classifier", ("x", "FP32", [-1, 2, 8, 8]), ("scores", "FP32", [-1, classes])),
    ]:
        metadata = foreign.get_model_metadata(name)
        assert (described(metadata.inputs), described(metadata.outputs)) == ([wanted], [given])
        config = foreign.get_model_config(name, as_json=True)["config"]
        assert config["max_batch_size"] > 1
        assert [
            (it["name"], it["data_type"].removeprefix("TYPE_"), [-1, *map(int, it["dims"])])
            for it in config["input"] + config["output"]
        ] == [wanted, given]


@pytest.mark.parametrize("dtype", ["float32", "float16", "uint8", "uint16", "float64", "int32"])
@pytest.mark.parametrize("size", [6, 200])
def test_raw_inputs(foreign, dtype, size):
    x = np.abs(small_input(size=size))
    result = foreign.infer("layer", [tensor(x.astype(dtype))], request_id="seven")
    assert_result(result.as_numpy("output"), LAYER, x)
    assert result.get_response().id == "seven"


def test_parameters_choose_layout_and_output_datatype(foreign):
    x = np.abs(whole_numbers((2, 3, 4, 1)))
    parameters = {"layout": "nhwc", "output_datatype": "UINT8", "device": "cpu"}
    y = foreign.infer("identity", [tensor(x)], parameters=parameters).as_numpy("output")
    np.testing.assert_array_equal(y, x.astype(np.uint8), strict=True)


def test_only_the_requested_outputs_come_back(foreign):
    a, b = whole_numbers((2, 3), 1), whole_numbers((2, 3), 2)
    wanted = [triton.InferRequestedOutput("difference")]
    result = foreign.infer("both", [tensor(b, "b"), tensor(a, "a")], outputs=wanted)
    assert np.array_equal(result.as_numpy("difference"), a - b) and result.as_numpy("sum") is None


def typed(channel, datatype, raw=(), **contents):
    given = {"name": "input", "datatype": datatype, "shape": [1, 1, 1, 2], "contents": contents}
    request = service_pb2.ModelInferRequest(
        model_name="identity", inputs=[given], raw_input_contents=raw
    )
    reply = service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelInfer(request)
    return np.frombuffer(reply.raw_output_contents[0], np.float32).tolist()


def test_typed_inputs(channel):
    assert typed(channel, "FP32", fp32_contents=[0.5, -2]) == [0.5, -2]
    assert typed(channel, "UINT8", uint_contents=[0, 255]) == [0, 255]
    assert typed(channel, "INT64", int64_contents=[-3, 4]) == [-3, 4]
    for arguments, message in [
        ({"datatype": "UINT8", "uint_contents": [0, 256]}, "no UINT8"),
        ({"datatype": "FP32", "fp32_contents": [1]}, "fp32_contents of input 'input' is 1"),
        ({"datatype": "FP16"}, "needs raw_input_contents"),
        ({"datatype": "BYTES"}, "must hold one item"),
        ({"datatype": "FP32", "fp32_contents": [1, 2], "raw": [bytes(8)]}, "has both"),
        ({"datatype": "FP32", "raw": [bytes(8)] * 2}, "number of raw_input_contents is 2"),
        ({"datatype": "FP32", "raw": [bytes(7)]}, "has 7 bytes"),
    ]:
        with pytest.raises(grpc.RpcError, match=message) as caught:
            typed(channel, **arguments)
        assert caught.value.code() == grpc.StatusCode.INVALID_ARGUMENT


def test_refusals(foreign):
    x = [tensor(small_input())]
    for arguments, status in [
        ({"model_name": "absent"}, "NOT_FOUND"),
        ({"model_version": "2"}, "FAILED_PRECONDITION"),
        ({"inputs": [tensor(small_input(), "other")]}, "INVALID_ARGUMENT"),
        ({"outputs": [triton.InferRequestedOutput("other")]}, "INVALID_ARGUMENT"),
        ({"parameters": {"crop": "0,0,2,2"}}, "INVALID_ARGUMENT"),
        ({"parameters": {"colour": "red"}}, "INVALID_ARGUMENT"),
        ({"parameters": {"layout": 1}}, "INVALID_ARGUMENT"),
        ({"priority": 2}, "UNIMPLEMENTED"),
        ({"sequence_id": 5}, "UNIMPLEMENTED"),
        ({"timeout": 1}, "DEADLINE_EXCEEDED"),
        ({"inputs": [tensor(small_input()).set_shared_memory("r", 8)]}, "FAILED_PRECONDITION"),
    ]:
        with pytest.raises(triton.InferenceServerException) as caught:
            foreign.infer(**{"model_name": "layer", "inputs": x, **arguments})
        assert caught.value.status() == f"StatusCode.{status}"


def test_on_a_stream_a_bad_request_fails_alone(foreign):
    answers, x = queue.SimpleQueue(), small_input()
    foreign.start_stream(lambda result, error: answers.put(error or result))
    for id, name in enumerate(["layer", "absent", "layer"]):
        foreign.async_stream_infer(name, [tensor(x)], request_id=str(id))
    first, error, last = (answers.get(timeout=PATIENCE) for _ in range(3))
    foreign.stop_stream()
    assert "[request id: 1] NOT_FOUND" in error.message()
    assert [it.get_response().id for it in (first, last)] == ["0", "2"]
    assert_result(last.as_numpy("output"), LAYER, x)
    assert last.get_response().parameters["triton_final_response"].bool_param


@pytest.mark.parametrize(
    ("op", "given", "wanted", "result"),
    [
        (ops.Activation("relu"), None, [], []),
        (ops.Transpose((0, 2, 1)), None, [-1] * 3, [-1] * 3),
        (ops.Slice((0,), (100,), (1,)), (None, None), [-1, -1], [-1, -1]),
        (ops.Slice((0,), (100,), (1,)), (1, 500), [1, 500], [1, 100]),
        (ops.Reshape((0, -1, 5)), (None, None), [-1, -1], [-1, -1, 5]),
        (ops.GlobalPool(), None, [-1] * 4, [-1, -1, 1, 1]),
        (ops.Flatten(0), (None, 3), [-1, 3], [1, -1]),
    ],
)
def test_metadata_guesses_no_length_or_rank(foreign, client, op, given, wanted, result):
    pipeline = cs.Pipeline([cs.Input("x", given)], [cs.Node("y", op, "x")], "y")
    client.register("open", pipeline, replace=True)
    metadata = foreign.get_model_metadata("open")
    assert described([*metadata.inputs, *metadata.outputs]) == [
        ("x", "FP32", wanted),
        ("y", "FP32", result),
    ]
    batches = wanted[:1] == result[:1] == [-1]
    assert bool(foreign.get_model_config("open").config.max_batch_size) == batches


def test_a_frames_parameters_are_obeyed(foreign, client):
    frame = np.random.default_rng(0).integers(0, 256, (6, 32), np.uint8)
    parameters = {"frame_width": 9, "crop": "1,2,7,3"}
    y = foreign.infer("camera", [tensor(frame, "frame")], parameters=parameters).as_numpy("image")
    assert np.array_equal(y, client.run("camera", frame, frame_width=9, crop=(1, 2, 7, 3)))


def test_a_jpeg_is_bytes_or_uint8(foreign, client):
    client.register("jpeg", ops.Image("jpeg", 2))
    file = jpeg(np.full((8, 8, 3), 77, np.uint8))
    for x in np.array([file], object), np.frombuffer(file, np.uint8):
        parameters = {"crop": "0,0,4,4;4,4,2,2"}
        y = foreign.infer("jpeg", [tensor(x)], parameters=parameters).as_numpy("output")
        assert np.array_equal(y, np.full((2, 3, 2, 2), 77))


def test_whole_numbers_and_bools_keep_their_types(foreign, client):
    inputs = [cs.Input(name, (None,), "int64") for name in "ab"]
    client.register(
        "less", cs.Pipeline(inputs, [cs.Node("y", ops.Binary("less"), ["a", "b"])], "y")
    )
    metadata = foreign.get_model_metadata("less")
    assert [it.datatype for it in (*metadata.inputs, *metadata.outputs)] == ["INT64"] * 2 + ["BOOL"]
    a, b = np.int64([[2**60, 2**60 + 1], [2**60 + 1, 2**60]])
    assert foreign.infer("less", [tensor(a, "a"), tensor(b, "b")]).as_numpy("y").tolist() == [
        True,
        False,
    ]


def test_a_detector_and_its_metadata(foreign, client):
    client.register("yolo", detector(predictions("yolov8", SCENE), limit=4))
    assert described(foreign.get_model_metadata("yolo").outputs) == [
        ("boxes", "FP32", [-1, 4, 4]),
        ("scores", "FP32", [-1, 4]),
        ("classes", "INT32", [-1, 4]),
        ("count", "INT32", [-1]),
    ]
    parameters = {"score": 0.5, "classes": "ant, bee"}
    result = foreign.infer("yolo", [tensor(FRAME, "x")], parameters=parameters)
    assert result.as_numpy("classes").tolist() == [[1, -1, -1, -1]]


def test_the_configuration_has_names_where_ultralytics_looks(foreign, client):
    model = network(np.float32([[[1, 5, 2]]]), {"task": "pose", "names": "{0: 'a'}"})
    client.register("named", cs.from_onnx(model, labels={1: "it's"}))
    text = foreign.get_model_config("named").config.parameters["metadata"].string_value
    assert ast.literal_eval(text) == {"task": "pose", "names": """{1: "it's"}"""}
    wanted = [triton.InferRequestedOutput("y", class_count=2)]
    result = foreign.infer("named", [tensor(np.zeros((1, 3, 128, 160)), "x")], outputs=wanted)
    assert result.as_numpy("y").tolist() == [[b"5.000000:1:it's", b"2.000000:2"]]


def test_classification(foreign):
    a = np.float32([[1, 7, 3], [9, 2, 4]])
    wanted = [triton.InferRequestedOutput("sum", class_count=2)]
    result = foreign.infer("both", [tensor(a, "a"), tensor(0 * a, "b")], outputs=wanted)
    assert result.as_numpy("sum").tolist() == [b"9.000000:3", b"7.000000:1"]
    wanted = [triton.InferRequestedOutput("output", class_count=1)]
    result = foreign.infer("identity", [tensor(a.reshape(2, 1, 1, 3))], outputs=wanted)
    assert result.as_numpy("output").tolist() == [[b"7.000000:1"], [b"9.000000:0"]]


def test_statistics(foreign, client):
    client.register("counted", LAYER)
    foreign.infer("counted", [tensor(np.concatenate([small_input()[:1]] * 3))])
    with pytest.raises(triton.InferenceServerException):
        foreign.infer("counted", [tensor(np.ones(2))])
    (model,) = foreign.get_inference_statistics("counted").model_stats
    times = model.inference_stats
    assert (model.inference_count, model.execution_count, times.fail.count) == (3, 1, 1)
    assert 0 < times.compute_infer.ns < times.success.ns


def test_every_rpc_that_is_left_out_says_so(channel):
    service = service_pb2.DESCRIPTOR.services_by_name["GRPCInferenceService"]
    left_out = set(service.methods_by_name) - set(inference.SERVICE.methods_by_name)
    assert "RepositoryModelLoad" in left_out
    for name in left_out:
        with pytest.raises(grpc.RpcError, match=f"does not serve {name}; ") as caught:
            channel.unary_unary(f"/{service.full_name}/{name}")(b"")
        assert caught.value.code() == grpc.StatusCode.UNIMPLEMENTED
