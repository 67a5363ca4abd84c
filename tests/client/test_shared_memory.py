"""No call's data reaches another call, whatever ends it or forks its process."""

import asyncio
import signal
import subprocess
import sys
from contextlib import aclosing
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest

import convserve as cs
from convserve import errors
from convserve.client import Frame
from tests.support.filters import assert_result, small_input, small_layer
from tests.support.puppets import Hold, on_loop, serving, until
from tests.support.sharing import sharing_server

X = small_input()

FORKING = """
import multiprocessing, sys, numpy as np, convserve as cs
client = cs.Client(sys.argv[1], shared_memory=True, timeout=60)
early = client.empty((1, 1, 8, 8))
client.run("identity", np.zeros((1, 1, 8, 8), np.float32), out=early)

def work(value):
    x, own = np.full(early.shape, value, np.float32), client.empty(early.shape)
    try:
        client.run("identity", x, out=early[::-1])
    except cs.Error as error:
        results = (client.run("identity", x, out=out) for out in [None, own] * 50)
        return "before a fork" in error.message and all((y == value).all() for y in results)

with multiprocessing.get_context("fork").Pool(3) as pool:
    right = pool.map(work, [1, 2, 3], chunksize=1)
print(right, client.run("identity", early + 4, out=early).max())
"""


def test_forked_children_get_their_own_results_and_not_the_parents_arrays(server):
    printed = subprocess.check_output([sys.executable, "-c", FORKING, server.address], text=True)
    assert printed == "[True, True, True] 4.0\n"


async def time_out(client, x, out):
    await client.run("edges", x, out=out, timeout=0.3)


async def time_out_with_an_ordinary_input(client, x, out):
    await client.run_detailed("edges", X, out=out, timeout=0.3)


async def cancel(client, x, out):
    await asyncio.wait_for(client.run("edges", x, out=out), 0.3)


async def close(client, x, out):
    asyncio.get_running_loop().call_later(0.3, asyncio.ensure_future, client.close())
    await client.run("edges", x, out=out)


async def leave_a_stream(client, x, out):
    async with aclosing(client.stream("edges", [Frame(x, out=out)], timeout=0.3)) as results:
        await anext(results)


@pytest.mark.parametrize(
    "fail", [time_out, time_out_with_an_ordinary_input, cancel, close, leave_a_stream]
)
@on_loop
async def test_a_call_does_not_fail_while_the_server_can_still_write_to_its_out(tmp_path, fail):
    with TemporaryDirectory() as short:
        async with serving(tmp_path, shared_memory_socket=Path(short, "shm")) as (server, box, _):
            client = cs.AsyncClient(server.addresses[0], shared_memory=True)
            x, out = client.empty((2, *X.shape))
            x[...] = X
            await client.run("edges", x, out=out)
            box.cpu.on_run = hold = Hold()
            call = asyncio.create_task(fail(client, x, out))
            await until(lambda: hold.held)
            await asyncio.wait([call], timeout=0.5)
            waited = not call.done()
            hold.release()
            with pytest.raises((cs.Error, TimeoutError)):
                await call
            assert waited
            if fail is not close:
                out[...] = 0
                assert_result(await client.run("edges", x, out=out), small_layer(), X)
                await client.close()


@on_loop
async def test_a_burst_waits_for_regions_and_a_frozen_server_blocks_no_loop():
    with sharing_server("--shared-memory-max-regions", 3) as server:
        async with cs.AsyncClient(server.address, shared_memory=True) as client:
            calls = (client.run("identity", np.full((1, 1, 4, 4), n, "f")) for n in range(300))
            assert [y.max() for y in await asyncio.gather(*calls)] == list(range(300))
            unattached = client.empty((1, 1, 4, 4))
            server.process.send_signal(signal.SIGSTOP)
            try:
                call = asyncio.create_task(client.run("identity", unattached, timeout=0.2))
                await asyncio.sleep(0.01)
                assert not call.done()
                with pytest.raises(errors.DeadlineExceeded, match="shared-memory socket"):
                    await call
            finally:
                server.process.send_signal(signal.SIGCONT)
