import errno
import os
from pathlib import Path

from convserve.engine.backend.disk_cache import DiskCache, digest


def test_the_folder_stays_under_its_cap_and_keeps_what_is_in_use(tmp_path):
    cache = DiskCache(tmp_path, 200_000)
    for key in range(60):
        assert cache.store(key, bytes(10_000))
        os.utime(tmp_path / digest(key), (key, key))
        assert cache.load(0)
        assert sum(it.stat().st_size for it in tmp_path.iterdir()) <= 200_000
    assert cache.load(59) and not cache.load(1)


def test_a_full_disk_leaves_no_file_and_is_reported_once(tmp_path, monkeypatch, caplog):
    def full(path, content):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    cache = DiskCache(tmp_path, 1 << 20)
    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", full)
        assert not cache.store("a", b"1") and not cache.store("b", b"2")
    assert not list(tmp_path.iterdir())
    assert caplog.messages == ["cache_write_failed"] and "No space left" in cache.failure
    assert cache.store("a", b"1") and cache.failure is None


def test_a_file_under_anothers_name_counts_as_missing(tmp_path):
    cache = DiskCache(tmp_path, 1 << 20)
    cache.store("a", b"1")
    (tmp_path / digest("a")).rename(tmp_path / digest("b"))
    assert cache.load("b") is None
