import os
import shutil
from unittest import mock

import pytest

from convserve.catalog.history import Cap
from convserve.catalog.store import Store
from convserve.errors import DataLoss
from convserve.model.options import LayerOptions
from convserve.model.pipeline import as_pipeline
from tests.support.filters import small_layer


def write(store, seed, name="edges"):
    return store.write(name, as_pipeline(small_layer(seed)), LayerOptions(), True).digest


def roll_back(store, digest):
    return store.roll_back("edges", digest, lambda *_: None)


def listed(store, name="edges"):
    return [it.digest for it in store.versions(name)]


def test_the_oldest_go_beyond_the_count_and_beyond_the_bytes(tmp_path):
    store = Store(tmp_path / "count", Cap(2, 1 << 20))
    digests = [write(store, seed) for seed in range(5)]
    assert listed(store) == digests[:1:-1]
    assert write(store, 3) == digests[3] and listed(store) == [digests[i] for i in (3, 4, 2)]
    store = Store(tmp_path / "bytes", Cap(9, 3 * store.path("edges").stat().st_size))
    for name in ("first", "second"):
        for seed in range(3):
            write(store, seed, name)
    assert listed(store, "first") == digests[2:0:-1] and listed(store, "second") == digests[2::-1]
    assert store.delete("second") and not listed(store, "second")


def test_a_replacement_after_a_rollback_comes_right_after_the_version_that_it_replaced(tmp_path):
    store = Store(tmp_path)
    good, bad = write(store, 0), write(store, 1)
    roll_back(store, good)
    assert [(it.digest, it.current) for it in store.versions("edges")] == [
        (bad, False),
        (good, True),
    ]
    assert [write(store, 2), good, bad] == listed(store)


def test_a_damaged_kept_file_is_refused_and_the_current_one_stays(tmp_path):
    store = Store(tmp_path)
    old, new = write(store, 0), write(store, 1)
    path = store.versions("edges")[1].path
    path.write_bytes(path.read_bytes()[:-1] + b"x")
    with pytest.raises(DataLoss, match="kept file"):
        roll_back(store, old)
    assert store.read("edges").digest == new


@pytest.mark.parametrize("change", ["replace", "roll back"])
def test_a_crash_after_any_step_loses_neither_the_current_version_nor_the_last(tmp_path, change):
    store = Store(tmp_path / "live")
    first, second = write(store, 0), write(store, 1)
    snapshots = []

    def then_copy(real):
        def step(*arguments, **options):
            real(*arguments, **options)
            snapshots.append(shutil.copytree(store.folder, tmp_path / str(len(snapshots))))

        return step

    steps = {name: then_copy(getattr(os, name)) for name in ("link", "rename", "unlink")}
    with mock.patch.multiple(os, **steps):
        goal = write(store, 2) if change == "replace" else roll_back(store, first).digest
    found = [Store(folder) for folder in snapshots]
    assert {it.read("edges").digest for it in found} == {second, goal}
    for it in found:
        assert {first, second} <= set(listed(it))
        assert roll_back(it, first).digest == first and roll_back(it, second).digest == second
