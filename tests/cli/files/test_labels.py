"""Class names as people save them."""

import pytest

import convserve as cs
from convserve.cli.files.labels import read_labels


@pytest.fixture
def read(tmp_path):
    def read(text, classes=None, name="labels.txt", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return read_labels(tmp_path / name, classes)

    return read


@pytest.mark.parametrize(
    "text",
    [
        "cat\ncafé, bar",
        "\ufeffcat\r\ncafé, bar\r\n",
        "cat \r café, bar\r\r\n\n",
        '["cat", "café, bar"]',
        '{"1": "café, bar", "0": "cat"}',
        "{0: 'cat',\n 1: 'café, bar'}",
        '{"cat": 0, "café, bar": 1}',
        '{"0": ["n01", "cat"], "1": ["n02", "caf\\u00e9, bar"]}',
        '{"model_type": "resnet", "id2label": {"0": "cat", "1": "café, bar"}}',
    ],
)
def test_labels_from_any_editor_or_tool(read, text):
    assert read(text, 2) == {0: "cat", 1: "café, bar"}


@pytest.mark.parametrize("gap", ["  ", "\t", ": ", ",", ". "])
def test_numbered_lines_may_skip_classes(read, gap):
    assert read(f"0{gap}ant\n\n3{gap}stop sign\n", 5) == {0: "ant", 3: "stop sign"}


def test_names_that_start_with_a_number_stay_whole(read):
    assert read("30 km/h\n50 km/h", 2) == {0: "30 km/h", 1: "50 km/h"}
    assert read("0 waste\nglass", 2) == {0: "0 waste", 1: "glass"}
    assert read("0\n1", 2) == {0: "0", 1: "1"}


@pytest.mark.parametrize(
    ("text", "options", "words"),
    [
        ("cat\n", {"encoding": "utf-16"}, "UTF-8"),
        ("\n", {}, "empty"),
        ('["cat",', {"name": "labels.json"}, "not a JSON list"),
        ("[1, 2]", {}, "a list of names"),
        ('["cat"]', {"classes": 2}, "has 1 names"),
        ("0 cat\n7 dog", {"classes": 3}, "names class 7, but the model's are 0 to 2"),
    ],
)
def test_a_file_that_does_not_fit_is_refused(read, text, options, words):
    with pytest.raises(cs.Error, match=words):
        read(text, **options)
