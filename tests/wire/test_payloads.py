import random
import tracemalloc
from contextlib import nullcontext
from io import BytesIO

import numpy as np
import pytest
from google.protobuf.message import DecodeError
from google.rpc import error_details_pb2, status_pb2

from convserve import errors
from convserve.client.exchange import Exchange, Options, owned_outputs
from convserve.engine.run.outputs import copy_results, tensors_of
from convserve.v1 import service_pb2 as pb
from convserve.v1.tensor_pb2 import Tensor
from convserve.wire import calls, inference, payloads
from convserve.wire.failures import status_of
from convserve.wire.responses import Phases, Response, encode_phases, encode_summary


def decode(data):
    return payloads.parse_request(pb.RunRequest, data, calls.REQUEST_PLACES)


def restored(message, payload):
    whole = pb.RunRequest.FromString(message.SerializeToString())
    for tensor in (*whole.inputs, whole.weight, whole.bias):
        if tensor.HasField("data"):
            tensor.data = bytes(payload(tensor.data))
    return whole


def test_it_reads_any_bytes_as_protobuf_does(monkeypatch):
    monkeypatch.setattr(payloads, "_WORTH_SCANNING", 0)
    tensors = [Tensor(name="a", shape=[2], data=b"12345678"), Tensor(data=b""), Tensor(name="c")]
    request = pb.RunRequest(name="n", inputs=tensors, bias=tensors[0], kernel_times=True)
    seed, chance, accepted = request.SerializeToString(), random.Random(0), 0
    for _ in range(4000):
        data = bytearray(seed * chance.choice((1, 1, 2)))
        for _ in range(chance.randrange(3)):
            at = chance.randrange(len(data))
            data[at : at + chance.choice((0, 1, 1, 1))] = chance.randbytes(chance.choice((0, 1, 1)))
        try:
            expected = pb.RunRequest.FromString(bytes(data))
        except DecodeError:
            with pytest.raises(errors.InvalidArgument, match="not a RunRequest"):
                decode(bytes(data))
        else:
            assert restored(*decode(bytes(data))) == expected
            accepted += 1
    assert 1000 < accepted < 3900


@pytest.mark.parametrize("length", [5, 100_000])
def test_repeats_of_a_call_differ_only_in_their_contents(length):
    descriptions = []
    for value, name in enumerate("abab"):
        x = np.full(length, value, np.uint8)
        message, payload = decode(Exchange(x, Options(name, bias=[value + 0.0])).encode())
        assert calls.take_contents(message, payload) == [x.tobytes(), np.float32(value).tobytes()]
        descriptions.append(message.SerializeToString())
    assert descriptions[:2] == descriptions[2:] and descriptions[0] != descriptions[1]


def test_a_message_of_countless_fields_is_left_to_protobuf():
    data = pb.RunRequest(kernel_times=True).SerializeToString() * 100_000
    message, payload = decode(data + pb.RunRequest(bias=Tensor(data=b"x")).SerializeToString())
    assert message.bias.data == payload(message.bias.data) == b"x"


def test_a_message_that_would_swell_when_parsed_is_refused_unparsed():
    empty_inputs = pb.RunRequest(inputs=[Tensor()]).SerializeToString() * 600_000
    with pytest.raises(errors.InvalidArgument, match="1200000 bytes of the message"):
        decode(empty_inputs)
    for count, outcome in [(2, nullcontext()), (33, pytest.raises(errors.ResourceExhausted))]:
        numbers = payloads.header(4, count << 20) + bytes(count << 20)
        contents = payloads.header(5, len(numbers)) + numbers
        with outcome:
            request, _ = inference.parse_request(payloads.header(5, len(contents)) + contents)
            assert len(request.inputs[0].contents.uint_contents) == count << 20


@pytest.mark.parametrize("name", ["a" * length for length in range(1, 18)])
def test_a_request_is_one_copy_and_its_tensors_are_aligned_views(name):
    inputs = {"odd": np.ones(100_001, np.uint8), name: np.ones(300_000, np.float32)}
    nbytes = sum(array.nbytes for array in inputs.values())
    tracemalloc.start()
    try:
        data = Exchange(inputs, Options(name)).encode()
        message, payload = decode(data)
        contents = iter(calls.take_contents(message, payload))
        sources = calls.decode_request(message).inputs
        arrays = {key: it.array(next(contents), None) for key, it in sources.items()}
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert nbytes < peak < 1.1 * nbytes
    for key, array in arrays.items():
        assert np.shares_memory(array, np.frombuffer(data, np.uint8))
        assert array.ctypes.data % 16 == 0
        np.testing.assert_array_equal(array, inputs[key], strict=True)


@pytest.mark.parametrize("envelope", [None, pb.RunStreamResponse(id=7, dropped=[5, 6])])
@pytest.mark.parametrize("width", [2, 50_000])
@pytest.mark.parametrize("fate", ["filled", "still held", "replaced"])
def test_protobuf_reads_a_response_that_was_put_together_from_parts(envelope, width, fate):
    outputs = {"a": np.arange(3, dtype=np.uint8), "b": np.ones((1, 2, 1, width), np.float16)}
    response = Response("nhwc", envelope)
    filled = copy_results(outputs, response.allocate(tensors_of(outputs)))
    held = [] if fate == "filled" else list(filled.values())
    if fate == "replaced":  # as after a device's fault
        filled = dict(outputs)
        held[0][...] = 9
    rest = encode_summary("v", "cpu", ("gemm",), 2) + encode_phases(Phases(*range(1, 9)))
    data = response.encode(filled, {}, rest)
    for array in held:
        array[...] = 9
    expected = pb.RunResponse(
        outputs=[
            Tensor(name=name, shape=it.shape, dtype=dtype, layout=2, data=it.tobytes())
            for (name, it), dtype in zip(outputs.items(), (3, 2), strict=True)
        ],
        device="cpu",
        algorithms=["gemm"],
        version="v",
        batch_size=2,
        phases=pb.Phases(
            decode=1, queue=2, upload=3, compute=4, download=5, total=6, plan=7, cores=8
        ),
    )
    message = type(envelope or expected).FromString(data)
    if envelope:
        assert (message.id, message.dropped) == (7, [5, 6])
        message = message.run
    for tensor in message.outputs:
        tensor.ClearField("padding")
    assert message == expected


def test_a_large_output_is_copied_by_neither_end():
    tensors = tensors_of({"y": np.empty(1 << 20, np.float32)})
    tracemalloc.start()
    try:
        response = Response("nchw", None)
        outputs = dict(zip(tensors, response.allocate(tensors), strict=True))
        outputs["y"][...] = 3
        message = BytesIO(response.encode(outputs, {}, b""))
        del response
        parsed = payloads.parse_response(pb.RunResponse, message, calls.RESPONSE_PLACES)
        y = owned_outputs(*parsed)["y"]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert y.nbytes < peak < 1.1 * y.nbytes
    assert y.flags.carray and y.min() == y.max() == 3


def test_a_tensor_too_large_for_protobuf_is_refused_before_it_is_copied():
    with pytest.raises(errors.ResourceExhausted, match="Use shared memory"):
        Exchange(np.empty(2**31, np.uint8), Options("a")).encode()


@pytest.mark.parametrize("retryable", [False, True])
def test_a_status_marks_what_is_retryable_and_fits_grpcs_metadata(retryable):
    status = status_of(errors.ResourceExhausted("é" * 20_000, retryable=retryable))
    ((_, details),) = status.trailing_metadata
    kinds = status_pb2.Status.FromString(details).details
    assert any(it.Is(error_details_pb2.RetryInfo.DESCRIPTOR) for it in kinds) == retryable
    assert 3 * len(status.details.encode()) + len(details) * 4 / 3 < 8000
