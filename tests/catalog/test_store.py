import errno
import fcntl
import json
import os
import shutil
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import safetensors
import safetensors.numpy

import convserve as cs
from convserve.catalog.store import Store
from convserve.errors import (
    AlreadyExists,
    DataLoss,
    FailedPrecondition,
    InvalidArgument,
    ResourceExhausted,
)
from convserve.model.options import CallShape, LayerOptions
from convserve.model.pipeline import as_pipeline
from tests.support.detectors import NAMES, SCENE, detector, predictions
from tests.support.filters import small_layer

FORMAT_1 = Path(__file__).with_name("format-1.safetensors")


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path)


def write(store, seed=0, name="edges", replace=False, **options):
    return store.write(name, as_pipeline(small_layer(seed)), LayerOptions(**options), replace)


def format_1_layer():
    """What the committed file holds. Never write that file again: old stores must stay readable."""
    weight = np.arange(-4, 5, dtype=np.int8).reshape(1, 1, 3, 3)
    conv = cs.Conv2d(weight, [0.5], padding="same", weight_scale=0.25, weight_zero_point=1)
    nodes = [
        cs.Node("conv", conv, "x"),
        cs.Node("sum", cs.ops.Binary("add"), ["conv", "x"]),
        cs.Node("clip", cs.ops.Activation("clip", 0.0), "sum"),
        cs.Node("flat", cs.ops.Reshape((cs.ops.Extent("x", 0), -1)), "clip"),
    ]
    options = LayerOptions("fp32-strict", "prefer-gpu", (CallShape([1, 1, 2, 2]),), 0.25)
    return cs.Pipeline([cs.Input("x", (None, 1, None, None))], nodes, {"y": "flat"}), options


def test_a_format_1_file_opens_and_means_what_it_meant(store):
    shutil.copy(FORMAT_1, store.path("old"))
    record = store.read("old")
    pipeline, options = format_1_layer()
    assert record.options == options
    run = cs.prepare(record.pipeline, tune="off")
    np.testing.assert_allclose(run([[[[1, 2], [3, 4]]]]), [[5.75, 4.25, 0.25, 0.0]], atol=1e-5)
    # Registering it again after an upgrade must still be the same content.
    assert store.write("old", pipeline, options).digest == record.digest


def test_a_file_is_plain_safetensors_with_the_weights_as_given(store):
    record = store.write("quantised", *format_1_layer())
    with safetensors.safe_open(record.path, "numpy") as file:
        assert file.metadata()["convserve.format"] == "1"
        assert file.metadata()["convserve.version"] == record.digest
        assert file.get_tensor("0.weight").dtype == np.int8


def test_the_same_content_succeeds_and_other_content_needs_replace(store):
    first = write(store)
    assert write(store).stamp == first.stamp
    for other in ({"seed": 1}, {"precision": "fp16"}):
        with pytest.raises(AlreadyExists, match=first.digest):
            write(store, **other)
    assert write(store, 1, replace=True).digest == store.read("edges").digest != first.digest
    assert sorted(os.listdir(store.folder)) == [".versions", "edges.safetensors"]


def test_of_racing_writers_exactly_one_takes_the_name(store):
    def attempt(seed):
        try:
            return write(store, seed).digest
        except AlreadyExists:
            return None

    with ThreadPoolExecutor(8) as writers:
        winners = list(filter(None, writers.map(attempt, range(8))))
    assert winners == [store.read("edges").digest]


@pytest.fixture
def disk_steps(monkeypatch):
    """What was synced, with its size then, and what was given a name."""
    steps = []

    def record(function, describe):
        real = getattr(os, function)
        monkeypatch.setattr(os, function, lambda *it: (real(*it), steps.append(describe(*it))))

    def synced(descriptor):
        status = os.fstat(descriptor)
        return "sync", status.st_ino, None if stat.S_ISDIR(status.st_mode) else status.st_size

    record("fsync", synced)
    record("link", lambda draft, path: ("link", os.stat(path).st_ino))
    record("rename", lambda draft, path: ("rename", os.stat(path).st_ino))
    return steps


@pytest.mark.parametrize("replace", [False, True])
def test_the_whole_file_is_synced_then_named_then_its_folder_synced(store, disk_steps, replace):
    stamp = write(store, replace=replace).stamp
    assert disk_steps == [
        ("sync", stamp.inode, stamp.size),
        ("rename" if replace else "link", stamp.inode),
        ("sync", store.folder.stat().st_ino, None),
    ]


def test_a_new_folder_a_repeat_and_a_deletion_are_synced_too(tmp_path, disk_steps):
    store = Store(tmp_path / "a" / "b")
    stamp = write(store).stamp
    folders = [("sync", it.stat().st_ino, None) for it in (store.folder, tmp_path / "a", tmp_path)]
    assert set(folders) <= set(disk_steps)
    disk_steps.clear()
    write(store)
    assert store.delete("edges") and not store.delete("edges")
    assert disk_steps == [("sync", stamp.inode, stamp.size), folders[0], folders[0]]


@pytest.mark.parametrize("step", ["fsync", "rename"])
@pytest.mark.parametrize(
    ("number", "refusal"), [(errno.ENOSPC, ResourceExhausted), (errno.EROFS, FailedPrecondition)]
)
def test_a_failed_write_leaves_the_old_layer_whole(store, monkeypatch, step, number, refusal):
    def fail(*_):
        raise OSError(number, os.strerror(number))

    old = write(store)
    monkeypatch.setattr(os, step, fail)
    with pytest.raises(refusal, match=os.strerror(number)) as caught:
        write(store, 1, replace=True)
    assert not caught.value.retryable
    assert store.read("edges").digest == old.digest
    assert set(os.listdir(store.folder)) <= {".versions", "edges.safetensors"}
    assert [it.digest for it in store.versions("edges")] == [old.digest]


def test_no_flipped_bit_or_cut_goes_unnoticed(store):
    record = write(store)
    whole = record.path.read_bytes()
    damaged = [whole[:length] for length in range(0, len(whole), 37)]
    for position in range(len(whole)):
        damaged.append(bytearray(whole))
        damaged[-1][position] ^= 1 << position % 8
    for data in damaged:
        record.path.write_bytes(data)
        with pytest.raises(DataLoss, match=r"edges\.safetensors"):
            store.read("edges")


def test_a_damaged_file_is_overwritten_only_on_request(store):
    store.path("edges").write_bytes(b"junk")
    with pytest.raises(AlreadyExists, match="cannot be read"):
        write(store)
    assert write(store, replace=True).digest == store.read("edges").digest


@pytest.mark.parametrize(
    ("metadata", "cause"),
    [(None, "convserve pack"), ({"convserve.format": "2"}, "format is '2'; this release reads")],
)
def test_a_foreign_file_is_refused_with_the_cause(store, metadata, cause):
    safetensors.numpy.save_file({"weight": np.ones(3)}, store.path("edges"), metadata)
    with pytest.raises(DataLoss, match=cause):
        store.read("edges")


def test_a_type_that_numpy_lacks_is_refused(store):
    header = json.dumps({"w": {"dtype": "BF16", "shape": [1], "data_offsets": [0, 2]}}).encode()
    store.path("edges").write_bytes(len(header).to_bytes(8, "little") + header + b"00")
    with pytest.raises(DataLoss):
        store.read("edges")


@pytest.mark.parametrize("name", ["", "../edges", ".hidden", "a/b", "é", "a" * 129, "a\n"])
def test_a_name_cannot_leave_the_folder(store, name):
    with pytest.raises(InvalidArgument, match="name"):
        write(store, name=name)


def test_a_scan_lists_layers_and_clears_only_dead_drafts(store):
    stamp = write(store).stamp
    (store.folder / "folder.safetensors").mkdir()
    os.mkfifo(store.folder / "pipe.safetensors")
    for name in (".draft-dead", ".draft-live", "notes.txt", "._edges.safetensors"):
        (store.folder / name).touch()
        os.utime(store.folder / name, (0, 0))
    with open(store.folder / ".draft-live") as live:
        fcntl.flock(live, fcntl.LOCK_EX)
        assert store.scan() == {"edges": stamp}
    assert [it.name for it in store.folder.glob(".draft-*")] == [".draft-live"]


def test_weights_are_not_world_readable_under_any_umask(tmp_path):
    before = os.umask(0)
    try:
        path = write(Store(tmp_path / "fresh")).path
    finally:
        os.umask(before)
    assert [it.stat().st_mode & 0o007 for it in (path, path.parent)] == [0, 0]


def test_metadata_and_the_detection_stage_are_kept_and_checked(tmp_path):
    store, model = Store(tmp_path), detector(predictions("yolov8", SCENE), score=0.5)
    written = store.write("yolo", model, LayerOptions())
    read = store.read("yolo").pipeline
    assert (read.metadata, read.labels[2], read.detect) == (NAMES, "cat", model.detect)
    written.path.write_bytes(written.path.read_bytes().replace(b"cat", b"cot"))
    with pytest.raises(DataLoss, match="metadata does not match"):
        store.read("yolo")
