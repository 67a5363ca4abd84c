"""What callers and probes see while a worker is held: a server in this process, over gRPC."""

import asyncio

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from convserve import errors
from tests.support.filters import assert_result, small_input, small_layer
from tests.support.puppets import Hold, on_loop, serving, until
from tests.support.server import PATIENCE, Samples, http_get

X = small_input()
Health = health_pb2.HealthCheckResponse


async def health(server):
    async with grpc.aio.insecure_channel(server.addresses[0]) as channel:
        reply = await health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
    return reply.status


async def page(server, path):
    return await asyncio.to_thread(http_get, server.metrics_address, path)


@on_loop
async def test_a_full_queue_refuses_at_once_and_drops_calls_whose_callers_have_gone(tmp_path):
    async with serving(tmp_path, workers=1, queue_calls=4, batching=False) as (server, box, client):
        box.cpu.on_run = hold = Hold()
        running = asyncio.create_task(client.run("edges", X))
        await until(lambda: hold.held)
        gone = asyncio.create_task(client.run("edges", X))
        await until(box.waiting)
        with pytest.raises(errors.ResourceExhausted) as caught:
            await client.run("edges", X)
        assert caught.value.retryable and await health(server) == Health.SERVING

        gone.cancel()
        await until(lambda: not box.waiting())
        with pytest.raises(errors.DeadlineExceeded):
            await client.run("edges", X, timeout=0.05)
        await until(lambda: server.gate.in_flight == 1)
        hold.release()
        await running
        assert len(box.cpu.plans_run) == 1
        samples = Samples((await page(server, "/metrics"))[1])
        for status in ("OK", "RESOURCE_EXHAUSTED", "CANCELLED"):
            assert samples.total("convserve_requests_total", method="Run", status=status) >= 1


@on_loop
async def test_while_it_drains_it_is_live_but_neither_ready_nor_serving(tmp_path):
    async with serving(tmp_path, drain_seconds=PATIENCE) as (server, box, client):
        box.cpu.on_run = hold = Hold()
        running = asyncio.create_task(client.run("edges", X))
        await until(lambda: hold.held)
        stopping = asyncio.create_task(server.stop())
        assert await health(server) == Health.NOT_SERVING
        assert [(await page(server, it))[0] for it in ("/livez", "/readyz")] == [200, 503]
        with pytest.raises(errors.Unavailable, match="stopping"):
            await client.run("edges", X)
        hold.release()
        assert_result(await running, small_layer(), X)
        await stopping


@on_loop
async def test_a_lost_driver_shows_in_metrics_devices_and_livez(tmp_path):
    async with serving(tmp_path, device_timeout=0.05) as (server, box, client):
        box.add_gpu().on_run = hang = Hold()
        tied = asyncio.create_task(client.run("edges", X, device="opencl"))
        await until(lambda: hang.held)
        await server.liveness.watch(patience=0.01)
        with pytest.raises(errors.Unavailable, match="opencl:0 is out of service"):
            await tied
        assert (await page(server, "/livez"))[0] == 503
        assert [it.available for it in await client.devices()] == [True, False]
        assert (await client.run_detailed("edges", X)).device == "cpu"
        samples = Samples((await page(server, "/metrics"))[1])
        assert [it.value for it in samples.select("convserve_device_up")] == [1, 0]
        assert [it.value for it in samples.select("convserve_device_faults_total")] == [0, 1]
        assert samples.total("convserve_routing_decisions_total", reason="fallback") == 1
        hang.release()
