"""The `convserve` command. A command's module imports what is slow to load inside the command."""

import sys

import typer

from convserve.cli.serve import serve
from convserve.cli.terminal import printable
from convserve.errors import Error

app = typer.Typer(
    name="convserve",
    help="Serve convolutions and convolutional networks, and talk to a server that does.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

app.callback()(lambda: None)  # or Typer would drop the name of a lone command
for command in (
    serve,
):
    app.command()(command)


def main() -> None:
    try:
        app(prog_name="convserve")
    except Error as error:
        sys.exit(f"{error.code.name}: {printable(error.message)}")
