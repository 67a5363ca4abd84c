"""Work that the watchdog runs in a thread always comes back to its caller."""

import asyncio

import pytest

from convserve.scheduling.devices.watchdog import Watchdog


def test_an_iterator_that_ends_early_fails_the_call_and_does_not_hang_it():
    call = Watchdog(10).call(lambda: next(iter(())), 0)
    with pytest.raises(RuntimeError) as caught:
        asyncio.run(asyncio.wait_for(call, 10))
    assert isinstance(caught.value.__cause__, StopIteration)
