import pytest

from convserve.catalog.budget import MemoryBudget, host_memory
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


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/pod/box", {"pod/box/memory.max": "max", "pod/memory.max": "5000"}, 5000),
        ("0::/seen/from/outside", {"memory.max": "6000\n"}, 6000),
        ("4:cpu:/a\n3:memory:/a", {"memory/a/memory.limit_in_bytes": "7000"}, 7000),
        ("0::/", {"memory.max": "max"}, None),
    ],
)
def test_the_tightest_cgroup_limit_counts(tmp_path, membership, files, expected):
    ram = host_memory(tmp_path)
    files = {"proc/self/cgroup": membership, **{f"sys/fs/cgroup/{k}": v for k, v in files.items()}}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert host_memory(tmp_path) == (expected or ram)
