import pytest

from convserve.server.process_memory import memory_limit


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/pod/box", {"pod/box/memory.max": "max", "pod/memory.max": "5000"}, 5000),
        ("0::/seen/from/outside", {"memory.max": "6000\n"}, 6000),
        ("4:cpu:/a\n3:memory:/a", {"memory/a/memory.limit_in_bytes": "7000"}, 7000),
        ("0::/unit", {"unit/memory.max": "9000", "unit/memory.high": "8000"}, 8000),
        ("0::/", {"memory.max": "max"}, None),
    ],
)
def test_the_tightest_cgroup_limit_counts(tmp_path, membership, files, expected):
    ram = memory_limit(tmp_path).nbytes
    files = {"proc/self/cgroup": membership, **{f"sys/fs/cgroup/{k}": v for k, v in files.items()}}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert memory_limit(tmp_path).nbytes == (expected or ram)
