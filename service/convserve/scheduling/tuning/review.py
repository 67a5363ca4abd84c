"""Whether live calls bear a tuning result out. Trials use made-up data, and the box may change."""

import asyncio
import logging
from statistics import median
from time import monotonic

from convserve.scheduling.queue.placement import SETTLED_RUNS, Placement
from convserve.scheduling.tuning.target import Target

log = logging.getLogger(__name__)

_SLOWER = 1.05
_ROUNDS, _ROUNDS_TO_LOSE = 3, 2
_RUNS = 5  # of each Plan in a round
_POLL_SECONDS = 0.02
_LONGEST_WAIT = 10.0  # for a call


def usual_seconds(placement: Placement | None) -> float:
    """0 until enough calls have run."""
    known = placement and placement.runs >= SETTLED_RUNS + _RUNS
    return median(placement.recent) if placement and known else 0.0


def is_suspect(placement: Placement) -> bool:
    return usual_seconds(placement) > _SLOWER * placement.rival_seconds > 0


async def review(target: Target, tuned: Placement) -> None:
    """It and the cost model's Plan take calls in turns, since earlier calls had another load."""
    tuned.rival_seconds = 0.0
    graph = await target.graph()
    kept, untuned = tuned, await target.supervisor.untuned(graph, target.calls)
    untuned.tuned, lost = True, 0
    try:
        for _ in range(_ROUNDS):
            seconds = []
            for placement in untuned, tuned:
                if target.in_service not in (tuned, untuned):
                    return
                target.install(placement)
                seconds.append(await _next_runs(placement))
            lost += seconds[1] > _SLOWER * seconds[0]
        if lost >= _ROUNDS_TO_LOSE:
            kept = untuned
            await target.supervisor.reject_tuning(graph)
            log.warning("tuning_dropped", extra={"device": target.supervisor.name})
    except TimeoutError:
        pass
    finally:
        if target.in_service in (tuned, untuned):
            target.install(kept)


async def _next_runs(placement: Placement) -> float:
    wanted, began = max(placement.runs, 1) + _RUNS, monotonic()
    while placement.runs < wanted:
        if monotonic() - max(began, placement.last_run) > _LONGEST_WAIT:
            raise TimeoutError
        await asyncio.sleep(_POLL_SECONDS)
    return median(list(placement.recent)[-_RUNS:])
