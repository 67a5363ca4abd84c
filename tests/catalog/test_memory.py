import pytest

from convserve.catalog.budget import MemoryBudget
from convserve.errors import ResourceExhausted


def test_a_budget_reclaims_only_what_it_must():
    spare = [30, 30, 30]

    def reclaim(budget):
        return bool(spare) and not budget.release(spare.pop())

    budget = MemoryBudget("host", 100, reclaim)
    budget.reserve(90)
    budget.reserve(35)
    assert (budget.used, spare) == (95, [30, 30])
    with pytest.raises(ResourceExhausted, match="70 bytes of host memory") as caught:
        budget.reserve(70)
    assert caught.value.retryable and budget.used == 35


def test_what_can_never_fit_evicts_nothing_and_is_not_worth_retrying():
    budget = MemoryBudget("host", 100, lambda _: pytest.fail("evicted in vain"))
    budget.reserve(60)
    budget.pinned = 60
    with pytest.raises(ResourceExhausted) as caught:
        budget.reserve(41)
    assert not caught.value.retryable
