"""A program that follows the docs keeps working: every example runs, against a real server."""

import re
from contextlib import closing

import pytest

from tests.docs.examples import EXEMPT, NOT_CODE, PAGES, RUN, blocks, examples, exemption
from tests.docs.givens import GIVENS
from tests.docs.reader import Reader


@pytest.fixture
def reader(tmp_path_factory, monkeypatch):
    # A short path, since Unix sockets go in it.
    with closing(Reader(tmp_path_factory.mktemp("docs"), monkeypatch)) as reader:
        yield reader


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)])
def test_a_pages_examples_work_in_order(reader, page, request):
    code = "".join(example.code for example in examples(page))
    if "--device opencl" in code:
        request.getfixturevalue("opencl")
    if page in GIVENS:
        GIVENS[page](reader)
    if "convserve serve" not in code:
        reader.shell("convserve serve")
    for example in examples(page):
        reader.follow(example)
    assert not re.search('"event": "(internal_error|task_failed)".*', reader.server_log())
    if page == "README.md":
        assert re.search(r"label\n.*% .*\bcat\b", reader.printed), reader.printed


def test_no_example_escapes_by_its_fence():
    languages = {(it.page, it.language) for page in PAGES for it in blocks(page)}
    assert not {it for it in languages if it[1] not in (*RUN, *NOT_CODE)}


def test_every_exemption_is_needed():
    shell = [it for page in PAGES for it in examples(page) if it.language != "python"]
    assert {exemption(command) for it in shell for command in it.commands()} == {None, *EXEMPT}


@pytest.mark.parametrize(
    "script", ["convserve list\ntrue", "false | true", "convserve serve --devices none"]
)
def test_a_command_that_fails_is_noticed(reader, script):
    with pytest.raises(AssertionError, match="failed"):
        reader.shell(script)
