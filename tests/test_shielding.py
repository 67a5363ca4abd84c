import asyncio
import gc

import pytest

from convserve.shielding import shield
from tests.support.puppets import on_loop


@on_loop
async def test_a_result_a_failure_and_a_cancellation_are_passed_on():
    futures = [asyncio.get_running_loop().create_future() for _ in range(3)]
    done, failed, cancelled = map(shield, futures)
    futures[0].set_result(7)
    futures[1].set_exception(KeyError())
    futures[2].cancel()
    assert await done == 7
    with pytest.raises(KeyError):
        await failed
    assert cancelled.cancelled()


@on_loop
async def test_work_outlasts_its_caller_and_may_then_fail_unlogged(caplog):
    steps = []

    async def work():
        await asyncio.sleep(0.01)
        steps.append("went on")
        raise KeyError

    shield(work()).cancel()
    while not steps:
        await asyncio.sleep(0.01)
    await asyncio.sleep(0.01)
    gc.collect()
    assert not caplog.records
