import asyncio
import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import convserve as cs
from convserve import errors
from convserve.client import Frame
from tests.support.server import PATIENCE, eventually, running_server


def frame(value):
    return np.full((1, 1, 2, 2), value, np.float32)


@pytest.fixture(params=["blocking", "asynchronous"])
def collect(request, server):
    """A whole stream's results, from either client."""

    def blocking(frames, **options):
        with server.client() as client:
            return list(client.stream("identity", frames, **options))

    async def asynchronous(frames, **options):
        async with cs.AsyncClient(server.address) as client:
            return [it async for it in client.stream("identity", frames, **options)]

    if request.param == "blocking":
        return blocking
    return lambda frames, **options: asyncio.run(asynchronous(frames, **options))


def test_results_come_in_order(collect):
    results = collect(map(frame, range(40)), dtype="uint8")
    assert [(it.id, it.output[0, 0, 0, 0]) for it in results] == [(n, n) for n in range(40)]
    assert results[0].output.dtype == np.uint8
    assert collect([]) == []


def test_a_bad_frame_fails_alone(collect):
    frames = [
        Frame(frame(1), 2**64 - 1),
        Frame(np.ones(3), 5),
        Frame("text", 4),
        Frame(frame(2), 5),
    ]
    first, refused, unsent, last = results = collect(frames)
    assert [it.id for it in results] == [2**64 - 1, 5, 4, 5]
    assert (first.output.max(), last.output.max()) == (1, 2)
    assert "four axes" in refused.error.message
    with pytest.raises(errors.InvalidArgument, match="real numbers"):
        _ = unsent.output


def test_keeping_the_newest_accounts_for_every_frame(collect):
    results = collect(map(frame, range(200)), keep="newest")
    assert [id for it in results for id in (*it.dropped, it.id)] == list(range(200))
    assert all(it.output.max() == it.id for it in results)


def test_the_sources_exception_reaches_the_reader(collect):
    def broken():
        yield frame(1)
        raise OSError("camera unplugged")

    with pytest.raises(OSError, match="unplugged"):
        collect(broken())


def test_a_slow_reader_slows_the_source_and_leaving_ends_it(client):
    drawn, ended = [], threading.Event()

    def endless():
        try:
            for value in itertools.count():
                drawn.append(value)
                yield frame(value)
        finally:
            ended.set()

    for result in client.stream("identity", endless()):
        eventually(lambda: len(drawn) >= result.id + 9)  # noqa: B023
        client.run("identity", frame(0))  # time for it to draw too many
        assert len(drawn) == result.id + 9
        if result.id == 5:
            break
    assert ended.wait(PATIENCE)


def test_a_slow_reader_of_the_newest_skips_ahead(client):
    drawn = threading.Event()

    def frames():
        yield from map(frame, range(100))
        drawn.set()

    results = client.stream("identity", frames(), keep="newest")
    next(results)
    assert drawn.wait(PATIENCE)
    rest = [it.id for it in results]
    assert len(rest) <= 2 and rest[-1] == 99


def test_the_newest_frame_runs_next_and_the_rest_are_counted(server, client):
    """While one frame is out, three more come. Only the last of them is worth running."""
    client.register("watched", cs.Conv2d(frame(1)))
    client.run("watched", frame(0))
    drawn = threading.Event()

    def frames():
        yield from map(frame, range(4))
        drawn.set()

    with server.paused():
        results = client.stream("watched", frames(), keep="newest")
        reading = ThreadPoolExecutor(1).submit(list, results)
        assert drawn.wait(PATIENCE)
        time.sleep(0.1)
    assert [(it.id, it.dropped) for it in reading.result()] == [(0, ()), (3, (1, 2))]
    metrics = server.metrics()
    assert metrics.total("convserve_stream_dropped_frames_total", layer="watched") == 2
    assert metrics.total("convserve_stream_result_age_seconds_count", layer="watched") == 2
    assert metrics.total("convserve_stream_result_age_seconds_sum", layer="watched") > 0.1
    client.delete("watched")
    assert "watched" not in server.metrics().text


def test_an_ordinary_generator_that_waits_does_not_hold_back_results(server):
    delivered = threading.Semaphore(0)

    def camera():
        for value in range(3):
            yield frame(value)
            assert delivered.acquire(timeout=PATIENCE)

    async def read():
        async with cs.AsyncClient(server.address) as client:
            return [
                (it.id, delivered.release())[0] async for it in client.stream("identity", camera())
            ]

    assert asyncio.run(read()) == [0, 1, 2]


def test_an_asynchronous_source(server):
    async def camera():
        for value in range(20):
            yield frame(value)

    async def read():
        async with cs.AsyncClient(server.address) as client:
            return [it.output.max() async for it in client.stream("identity", camera())]

    assert asyncio.run(read()) == list(range(20))


def test_frames_and_results_in_shared_memory(server):
    with server.client(shared_memory=True) as client:
        x, y = client.empty((2, 10, 1, 1, 2, 2))
        x[...] = np.arange(10).reshape(10, 1, 1, 1, 1)
        results = list(client.stream("identity", (Frame(x[n], out=y[n]) for n in range(10))))
    assert np.array_equal(x, y)
    assert all(np.shares_memory(it.output, y) for it in results)


def test_a_refusal_that_arrives_during_a_write_keeps_its_status(tmp_path):
    (tmp_path / "tokens").write_text("run " + "a" * 32)
    large = np.ones((1, 1, 1500, 1500), np.float32)
    layer = cs.Conv2d(large)

    async def be_refused(address):
        async with cs.AsyncClient(address) as client:
            for _ in range(10):
                with pytest.raises(errors.Unauthenticated):
                    await anext(client.stream("any", itertools.repeat(large)))
                with pytest.raises(errors.Unauthenticated):
                    await client.register("any", layer)

    with running_server(
        tmp_path, "--devices", "cpu", "--token-file", tmp_path / "tokens"
    ) as server:
        asyncio.run(be_refused(server.address))
