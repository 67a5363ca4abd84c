"""RunStream as a client without our client's own window sees it."""

import itertools
import queue
import threading

import grpc
import numpy as np
import pytest

from convserve import errors
from convserve.v1 import service_pb2 as pb
from convserve.v1.tensor_pb2 import Tensor
from tests.support.server import PATIENCE, eventually
from tests.support.sharing import sharing_server

KEEP_ALL, KEEP_NEWEST = pb.RunStreamRequest.KEEP_ALL, pb.RunStreamRequest.KEEP_NEWEST


def frame(id, side=2, keep=0):
    x = np.full((1, 1, side, side), id, np.float32)
    run = pb.RunRequest(name="identity", inputs=[Tensor(shape=x.shape, data=x.tobytes())])
    return pb.RunStreamRequest(id=id, run=run, keep=keep)


def stream(channel, frames):
    codec = pb.RunStreamRequest.SerializeToString, pb.RunStreamResponse.FromString
    return channel.stream_stream("/convserve.v1.ConvService/RunStream", *codec)(iter(frames))


def value(result):
    return np.frombuffer(result.run.outputs[0].data, np.float32)[-1]


@pytest.fixture
def narrow_channel(server):
    """Its buffers do not grow, so a reader that stops is soon felt."""
    with grpc.insecure_channel(server.address, [("grpc.http2.bdp_probe", 0)]) as channel:
        yield channel


def test_small_frames_do_not_overtake_large_ones_and_bad_ones_fail_alone(channel):
    frames = [frame(id, 700 if id % 4 == 0 else 2) for id in range(12)]
    frames[5].run.name, frames[6].run.inputs[0].data = "absent", b"short"
    results = list(stream(channel, frames))
    assert [it.id for it in results] == list(range(12))
    assert {it.id: it.failure.code for it in results if it.HasField("failure")} == {5: 5, 6: 3}
    assert all(value(it) == it.id for it in results if it.HasField("run"))


def test_a_reader_that_stops_stops_the_server(server, narrow_channel, client):
    def calls():
        return server.metrics().total("convserve_layer_calls_total", layer="identity")

    before, sent = calls(), itertools.count()
    results = stream(narrow_channel, (frame(next(sent), 512, KEEP_ALL) for _ in range(60)))
    eventually(lambda: calls() >= before + 4, "several frames to run at once")
    for _ in range(100):  # time for it to run too many
        client.list()
    assert calls() <= before + 8
    assert [value(it) for it in results] == list(range(60))


def test_with_the_newest_kept_the_writer_never_waits_for_the_reader(narrow_channel):
    written = threading.Event()

    def frames():
        yield from (frame(id, 512, KEEP_NEWEST) for id in range(60))
        written.set()

    call = stream(narrow_channel, frames())
    assert written.wait(PATIENCE)
    results = list(call)
    assert [id for it in results for id in (*it.dropped, it.id)] == list(range(60))
    assert len(results) < 40 and all(value(it) == it.id for it in results)


def test_idle_streams_cost_no_worker(channel, client):
    queues = [queue.SimpleQueue() for _ in range(24)]
    calls = [stream(channel, iter(it.get, None)) for it in queues]
    for id, (frames, call) in enumerate(zip(queues, calls, strict=True)):
        frames.put(frame(id))
        assert value(next(call)) == id
    assert client.run("identity", [[[[5]]]]) == 5
    for frames, call in zip(queues, calls, strict=True):
        frames.put(None)
        assert list(call) == []


def test_a_stream_does_not_overflow_the_queue_by_itself_and_sigterm_ends_it():
    over = threading.Event()

    def frames():
        yield from (np.full((1, 1, 600, 600), id, np.float32) for id in range(12))
        over.wait(PATIENCE)

    flags = "--queue-calls", 2, "--drain-seconds", 3600
    with sharing_server(*flags) as server, server.client() as client:
        results = client.stream("identity", frames())
        assert [it.output.max() for it in itertools.islice(results, 12)] == list(range(12))
        assert server.stop() == 0
        with pytest.raises(errors.Unavailable, match="stopping"):
            next(results)
    over.set()
