"""Timings that are fair to both sides of a duel."""

import pytest

from convserve.engine.check.stopwatch import Stopwatch
from convserve.engine.tune.duel import beats
from convserve.engine.tune.effort import Allowance


class Launches:
    """An Execution on a card, where each wait costs as much as a short kernel."""

    def __init__(self, seconds, stalls=()):
        self.seconds, self.stalls, self.runs = seconds, list(stalls), 0

    def rehearse(self, inputs, outputs):
        pass

    def replay(self, count):
        self.runs += count
        return 15e-6 + count * self.seconds + (self.stalls.pop(0) if self.stalls else 0)


@pytest.mark.parametrize(("faster", "slower"), [(20e-6, 25e-6), (2.4e-6, 2.7e-6)])
@pytest.mark.parametrize("stalls", [[], [2e-3] * 2, [3e-4] * 2, [3e-3] * 4, [0.06]], ids=str)
def test_a_stall_in_its_first_timings_does_not_cost_the_faster_side_the_duel(
    faster, slower, stalls
):
    for challenger, incumbent, wins in (faster, slower, True), (slower, faster, False):
        sides = (Launches(it, stalls * (it == faster)) for it in (challenger, incumbent))
        watches = [Stopwatch(it, [], []) for it in sides]
        for watch in watches * 3:  # a search times them before they meet
            watch()
        assert beats(*watches, Allowance(60)) == wins


def test_a_long_run_is_not_repeated():
    launches = Launches(0.5)
    watch = Stopwatch(launches, [], [])
    assert [watch(), watch()] == pytest.approx([0.5, 0.5], rel=1e-3)
    assert launches.runs == 2
