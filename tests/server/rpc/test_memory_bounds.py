"""Messages on their way in and results on their way out are within the server's memory."""

import asyncio
from contextlib import ExitStack

import grpc
import numpy as np
import pytest

import convserve as cs
from convserve import errors
from convserve.client.exchange import Exchange, Options
from convserve.server.rpc import intake, outbox
from convserve.server.rpc.turns import Turns
from convserve.wire.announcement import announce
from convserve.wire.failures import error_of
from tests.support.filters import small_input
from tests.support.puppets import on_loop, serving, until
from tests.support.server import running_server, stalled_stream, with_memory_limit

RUN = "/convserve.v1.ConvService/Run"


def begin(channel, metadata=None):
    """A call whose message has not been sent yet."""
    return channel.stream_unary(RUN)(metadata=metadata)


async def refusal(call):
    await call.code()
    with pytest.raises(grpc.RpcError) as caught:
        await call
    return error_of(caught.value)


def test_the_default_budget_leaves_out_the_processs_own_cost(tmp_path):
    launcher = with_memory_limit(512 << 20)
    with running_server(tmp_path, "--devices", "cpu", launcher=launcher) as server:
        (line,), samples = server.events("serving"), server.metrics()
    assert (line["memory_budget"], line["memory_limit"]) == (200 << 20, 512 << 20)
    assert line["cpu_threads"] >= 1 and line["version"]
    assert samples.total("convserve_memory_limit_bytes") == 512 << 20
    assert 30e6 < samples.total("convserve_memory_peak_bytes") < 112 << 20


@on_loop
async def test_a_large_call_is_refused_by_the_size_that_it_announces(tmp_path, caplog):
    async with (
        serving(tmp_path, queue_bytes=4 << 20) as (server, box, client),
        grpc.aio.insecure_channel(server.addresses[0]) as channel,
    ):
        calls = [begin(channel, [announce(2 << 20, "edges")]) for _ in range(2)]
        await until(lambda: box.core.admission.held())
        with pytest.raises(errors.ResourceExhausted, match="--queue-bytes") as caught:
            await client.run("edges", small_input(size=400))
        assert caught.value.retryable and len(box.core.shapes.entries()) == 0
        assert [it.layer for it in caplog.records if it.message == "call_failed"] == ["edges"]
        for call in calls:
            call.cancel()
        await until(lambda: not box.core.admission.held())
        await client.run("edges", small_input(size=400))


@on_loop
async def test_near_the_limit_it_stops_receiving_all_but_the_oldest_call(tmp_path, monkeypatch):
    async with (
        serving(tmp_path) as (server, _, _),
        grpc.aio.insecure_channel(server.addresses[0]) as channel,
    ):
        calls = []
        for count in range(1, 4):
            calls.append(begin(channel))
            await until(lambda count=count: server.gate.in_flight == count)
        monkeypatch.setattr(intake, "private_bytes", lambda: server._intake._soft + 1)
        error = await refusal(calls.pop())
        assert error.retryable and "near its memory limit" in error.message
        for call in calls:
            await call.write(Exchange(small_input(), Options("edges")).encode())
            await call.done_writing()
            assert await call.code() == grpc.StatusCode.OK


@on_loop
async def test_turns_go_in_order_of_arrival_and_pass_over_whoever_left():
    turns, order = Turns(10), []

    async def take(nbytes):
        await turns.take(nbytes)
        order.append(nbytes)

    tasks = [asyncio.create_task(take(nbytes)) for nbytes in (30, 9, 6, 5, 1)]
    await asyncio.sleep(0)
    tasks[1].cancel()
    for given_back, expected in ((0, [30]), (30, [30, 6]), (6, [30, 6, 5, 1])):
        turns.give_back(given_back)
        await asyncio.sleep(0.01)
        assert order == expected


@on_loop
async def test_unread_results_are_charged_and_cut_off_only_for_others(
    tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr(outbox, "STALLED_SECONDS", 0.1)
    frame = np.ones((1, 1, 256, 256), np.uint8)  # whose result has 8 MiB
    async with serving(tmp_path, memory_budget=96 << 20) as (server, box, client):
        await client.register("wide", cs.Conv2d(np.ones((32, 1, 1, 1))))
        server.address, unsent = server.addresses[0], server.gate.outbox
        with ExitStack() as streams:
            streams.enter_context(stalled_stream(server, "wide", frame))
            await until(lambda: unsent.nbytes >= 16 << 20)
            await asyncio.sleep(0.3)
            assert server.gate.open_streams == 1 and box.core.host.used > unsent.nbytes >= 16 << 20
            for _ in range(3):
                streams.enter_context(stalled_stream(server, "wide", frame))
            await until(lambda: "reader_stalled" in caplog.messages)
            results = [it async for it in client.stream("wide", [frame] * 8)]
            assert results[-1].output.max() == 1
        await until(lambda: not unsent.nbytes)
        assert "ERROR" not in {it.levelname for it in caplog.records}


@on_loop
async def test_stalled_streams_hold_up_none_whose_results_fit_beside_theirs(tmp_path, monkeypatch):
    monkeypatch.setattr(outbox, "STALLED_SECONDS", 2)
    frame = np.ones((1, 1, 256, 256), np.uint8)  # whose result has 8 MiB, of the 12 that may wait
    async with serving(tmp_path, memory_budget=96 << 20) as (server, _, client):
        await client.register("wide", cs.Conv2d(np.ones((32, 1, 1, 1))))
        await client.register("narrow", cs.Conv2d(np.ones((1, 1, 1, 1))))
        server.address, unsent = server.addresses[0], server.gate.outbox
        with ExitStack() as streams:
            streams.enter_context(stalled_stream(server, "wide", frame))
            await until(lambda: unsent.nbytes >= 16 << 20)
            for _ in range(3):
                streams.enter_context(stalled_stream(server, "wide", frame))
            await until(lambda: len(unsent.room.waiting) >= 3)
            results = [it async for it in client.stream("narrow", [frame] * 20)]
            assert [it.output.max() for it in results] == [1] * 20
            assert server.gate.open_streams >= 4 and unsent.nbytes < 24 << 20


@on_loop
async def test_a_large_message_waits_for_another_to_arrive_if_both_do_not_fit(tmp_path):
    request = Exchange(np.ones((1, 1, 1024, 1024), np.float32), Options("pool")).encode()
    async with (
        serving(tmp_path, memory_budget=64 << 20) as (server, box, client),
        grpc.aio.insecure_channel(server.addresses[0]) as channel,
    ):
        await client.register("pool", cs.Conv2d(np.ones((1, 1, 1, 1)), stride=64))
        host, run = box.core.host, channel.unary_unary(RUN)
        idle = [begin(channel) for _ in range(2)]  # so that the others are not alone
        await until(lambda: server.gate.in_flight == 2)
        await run(request)  # from which the server learns this connection's size
        with host.holding(host.total - host.used - 3 * len(request)):
            slow = begin(channel)
            await until(lambda: server._intake._reserved)
            waiting = run(request)
            await until(lambda: server.gate.in_flight == 4)
            slow.cancel()
            assert await waiting.code() == grpc.StatusCode.OK
        for call in idle:
            call.cancel()
