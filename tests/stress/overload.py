"""Offers a server three times its peak rate, and sees how much it still completes.

python -m tests.stress.overload --seconds 2.5 --rounds 6
"""

import argparse
import asyncio
import os
import statistics
import tempfile
from collections import Counter
from time import monotonic

import grpc
import numpy as np
from grpc_health.v1 import health_pb2, health_pb2_grpc

import convserve as cs
from convserve.v1 import service_pb2 as pb
from convserve.v1 import tensor_pb2
from convserve.wire.failures import error_of
from tests.support.server import PATIENCE, running_server

*LOAD_CORES, COMPUTE_CORE = sorted(os.sched_getaffinity(0))
FLAGS = "--devices", "cpu", "--cpu-cores", COMPUTE_CORE, "--queue-calls", 64
SHAPE = (1, 64, 56, 56)
PEAK_CALLERS = 32  # as many as the queue takes, so that both phases may batch alike
TARGET = 0.9


class Load:
    def __init__(self, channel):
        self._run = channel.unary_unary("/convserve.v1.ConvService/Run")
        self._check = health_pb2_grpc.HealthStub(channel).Check
        tensor = tensor_pb2.Tensor(shape=SHAPE, data=np.ones(SHAPE, np.float32).tobytes())
        self._request = pb.RunRequest(name="block", inputs=[tensor]).SerializeToString()
        self.outcomes, self.health_seconds = Counter(), []
        self._completions = []

    async def peak(self, seconds):
        async def caller():
            while monotonic() < end:
                await self._call()

        end = monotonic() + seconds
        await asyncio.gather(*(caller() for _ in range(PEAK_CALLERS)))
        return self._rate(end, seconds)

    async def offer(self, rate, seconds):
        """Calls arrive on schedule, whatever became of the earlier ones."""
        start = monotonic()
        async with asyncio.TaskGroup() as calls:
            calls.create_task(self._check_health(start + seconds))
            for index in range(int(rate * seconds)):
                await asyncio.sleep(start + index / rate - monotonic())
                calls.create_task(self._call())
            end = monotonic()
        return int(rate * seconds) / (end - start), self._rate(end, end - start)

    async def _call(self):
        try:
            await self._run(self._request, timeout=PATIENCE)
        except grpc.RpcError as failed:
            error = error_of(failed)
            assert error.code.name == "RESOURCE_EXHAUSTED" and error.retryable, error
            self.outcomes["refused"] += 1
        else:
            self.outcomes["completed"] += 1
            self._completions.append(monotonic())

    async def _check_health(self, end):
        while (asked := monotonic()) < end:
            reply = await self._check(health_pb2.HealthCheckRequest(), timeout=PATIENCE)
            assert reply.status == reply.SERVING
            self.health_seconds.append(monotonic() - asked)
            await asyncio.sleep(0.1)

    def _rate(self, end, seconds):
        """What drains from the queue after the end does not count."""
        return sum(end - seconds < it < end for it in self._completions) / seconds


def block(convolutions):
    """ResNet's 3x3 layers at 56x56, pooled to a small answer as a classifier's is."""
    weight = np.random.default_rng(0).normal(0, 1 / 24, (64, 64, 3, 3))
    conv = cs.Conv2d(weight, padding=1, activation="relu")
    nodes = [cs.Node(f"n{index + 1}", conv, f"n{index}") for index in range(convolutions)]
    return cs.Pipeline("n0", [*nodes, cs.Node("y", cs.ops.GlobalPool(), nodes[-1].name)], "y")


async def overload(server, seconds, rounds, factor, convolutions):
    with server.client() as client:
        client.register("block", block(convolutions))
    async with grpc.aio.insecure_channel(server.address) as channel:
        load, rates, resident = Load(channel), [], []
        await load.peak(seconds / 2)
        for _ in range(rounds):
            peak = await load.peak(seconds)
            rates.append((peak, *await load.offer(factor * max(peak, 1), seconds)))
            resident.append(round(server.resident_bytes() / 1e6))
    return {
        "peak, offered and completed a second": np.round(rates).tolist(),
        "share of peak": round(statistics.median(done / max(top, 1) for top, _, done in rates), 3),
        **load.outcomes,
        "slowest health check ms": round(1e3 * max(load.health_seconds)),
        "resident MB by round": resident,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=2.5)
    parser.add_argument("--rounds", type=int, default=6)
    parser.add_argument("--factor", type=float, default=3)
    parser.add_argument("--convolutions", type=int, default=8)
    with tempfile.TemporaryDirectory() as folder, running_server(folder, *FLAGS) as server:
        # Real callers' work of sending falls on their own machines.
        os.sched_setaffinity(0, LOAD_CORES or [COMPUTE_CORE])
        report = asyncio.run(overload(server, **vars(parser.parse_args())))
    print(report)
    resident = report["resident MB by round"]
    level = resident[-1] <= 1.1 * resident[(len(resident) - 1) // 2]
    raise SystemExit(report["share of peak"] < TARGET or not level)
