"""docs/cli.md against the commands themselves."""

import re
from pathlib import Path

import typer

from convserve.cli import app

DOCS = Path(__file__).parents[2] / "docs"
PAGE = (DOCS / "cli.md").read_text()
COMMANDS = typer.main.get_command(app).commands


def flags_in(text):
    return set(re.findall(r"(?<![\w#-])--[a-z][a-z-]*", text))


def flags_of(command):
    return flags_in(" ".join(flag for it in command.params for flag in it.opts + it.secondary_opts))


def test_the_page_names_every_command_and_no_flag_that_is_gone():
    assert [name for name in COMMANDS if not re.search(rf"`{name}\b", PAGE)] == []
    assert flags_in(PAGE) - {"--help"} <= set().union(*map(flags_of, COMMANDS.values()))


def test_every_flag_is_in_the_manual():
    manual = flags_in(" ".join(path.read_text() for path in DOCS.rglob("*.md")))
    lacking = {name: flags_of(it) - manual for name, it in COMMANDS.items() if name != "serve"}
    assert {name: flags for name, flags in lacking.items() if flags} == {}


def test_every_command_but_serve_prints_json():
    assert [name for name, it in COMMANDS.items() if "--json" not in flags_of(it)] == ["serve"]
