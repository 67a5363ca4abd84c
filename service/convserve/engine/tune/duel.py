"""Whether a challenger may replace what runs now."""

import math
from collections.abc import Callable

from convserve.engine.tune.effort import Allowance

_FEWEST_ROUNDS, _MOST_ROUNDS = 2, 7
_SHARE_TO_WIN = 0.7  # of the rounds
_MARGIN = 0.99  # a round is won with less than this share of the incumbent's time


def beats(
    challenger: Callable[[], float], incumbent: Callable[[], float], allowance: Allowance
) -> bool:
    """They are timed in turns, so that a slow spell of the machine hits both alike."""
    wins = 0
    for played in range(1, _MOST_ROUNDS + 1):
        seconds = {}
        for timer in (challenger, incumbent) if played % 2 else (incumbent, challenger):
            allowance.pause()
            seconds[timer] = timer()
        wins += seconds[challenger] < _MARGIN * seconds[incumbent]
        out_of_time = played >= _FEWEST_ROUNDS and allowance.left < sum(seconds.values())
        rounds = played if out_of_time else _MOST_ROUNDS
        needed = math.ceil(_SHARE_TO_WIN * rounds)
        if wins >= needed or wins + rounds - played < needed:
            break
    return wins >= needed
