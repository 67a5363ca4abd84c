"""Class names as people save them."""

import pytest

import convserve as cs
from convserve.cli.files.labels import read_labels


@pytest.mark.parametrize(
    "text", ["cat\ncafé, bar", "\ufeffcat\r\ncafé, bar\r\n", "cat \r café, bar\r\r\n\n"]
)
def test_labels_from_any_editor(tmp_path, text):
    (tmp_path / "labels.txt").write_bytes(text.encode())
    assert read_labels(tmp_path / "labels.txt") == ["cat", "café, bar"]


def test_labels_in_another_encoding_are_refused(tmp_path):
    (tmp_path / "labels.txt").write_text("cat\n", "utf-16")
    with pytest.raises(cs.Error, match="UTF-8"):
        read_labels(tmp_path / "labels.txt")
