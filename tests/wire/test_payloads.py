import random
import tracemalloc
from contextlib import nullcontext

import numpy as np
import pytest
from google.protobuf.message import DecodeError
from google.rpc import error_details_pb2, status_pb2

from convserve import errors
from convserve.client.exchange import Exchange, Options
from convserve.v1 import service_pb2 as pb
from convserve.v1.tensor_pb2 import Tensor
from convserve.wire import calls, inference, payloads
from convserve.wire.failures import status_of


def decoder(decode=lambda message: message):
    return payloads.Decoder(pb.RunRequest, calls.REQUEST_PLACES, decode)


def restored(message, payload):
    whole = pb.RunRequest.FromString(message.SerializeToString())
    for tensor in (*whole.inputs, whole.weight, whole.bias):
        if tensor.HasField("data"):
            tensor.data = bytes(payload(tensor.data))
    return whole


def test_it_reads_any_bytes_as_protobuf_does():
    """One decoder for all, so what it remembers of one message must not leak into the next."""
    tensors = [Tensor(name="a", shape=[2], data=b"12345678"), Tensor(data=b""), Tensor(name="c")]
    request = pb.RunRequest(name="n", inputs=tensors, bias=tensors[0], kernel_times=True)
    seed, decode, chance, accepted = request.SerializeToString(), decoder(), random.Random(0), 0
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


def test_a_repeated_request_is_decoded_once_and_keeps_its_own_values():
    decoded = []
    decode = decoder(lambda message: decoded.append(message.name) or calls.decode_request(message))
    for value, name in enumerate("abab"):
        request, payload = decode(Exchange(np.full(5, value, np.uint8), Options(name)).encode())
        assert request.name == name
        assert request.inputs[""].array(payload, None).tolist() == [value] * 5
    assert decoded == ["a", "b"]


def test_a_message_of_countless_fields_is_left_to_protobuf():
    data = pb.RunRequest(kernel_times=True).SerializeToString() * 100_000
    message, payload = decoder()(data + pb.RunRequest(bias=Tensor(data=b"x")).SerializeToString())
    assert message.bias.data == payload(message.bias.data) == b"x"


def test_a_message_that_would_swell_when_parsed_is_refused_unparsed():
    empty_inputs = pb.RunRequest(inputs=[Tensor()]).SerializeToString() * 600_000
    with pytest.raises(errors.InvalidArgument, match="1200000 bytes of the message"):
        decoder()(empty_inputs)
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
        request, payload = decoder(calls.decode_request)(data)
        arrays = {key: it.array(payload, None) for key, it in request.inputs.items()}
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert nbytes < peak < 1.1 * nbytes
    for key, array in arrays.items():
        assert np.shares_memory(array, np.frombuffer(data, np.uint8))
        assert array.ctypes.data % 16 == 0
        np.testing.assert_array_equal(array, inputs[key], strict=True)


@pytest.mark.parametrize("envelope", [None, pb.RunStreamResponse(id=7, dropped=[5, 6])])
def test_protobuf_reads_a_response_that_was_put_together_from_parts(envelope):
    outputs = {"a": np.arange(3, dtype=np.uint8), "b": np.ones((1, 2, 1, 2), np.float16)}
    pieces = calls.encode_outputs(outputs, "nhwc", {}, calls.start_of(envelope))
    pieces += calls.encode_summary("cpu", ("gemm",), "v", 2), calls.encode_phases(1, 2, 3, 4, 5, 6)
    expected = pb.RunResponse(
        outputs=[
            Tensor(name=name, shape=it.shape, dtype=dtype, layout=2, data=it.tobytes())
            for (name, it), dtype in zip(outputs.items(), (3, 2), strict=True)
        ],
        device="cpu",
        algorithms=["gemm"],
        version="v",
        batch_size=2,
        phases=pb.Phases(decode=1, queue=2, upload=3, compute=4, download=5, total=6),
    )
    message = type(envelope or expected).FromString(calls.join(pieces, envelope))
    if envelope:
        assert (message.id, message.dropped) == (7, [5, 6])
        message = message.run
    for tensor in message.outputs:
        tensor.ClearField("padding")
    assert message == expected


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
