"""The `convserve` command. A command's module imports what is slow to load inside the command."""

import io
import sys

import typer

from convserve.cli.commands.bench import bench
from convserve.cli.commands.delete import delete
from convserve.cli.commands.demo import demo
from convserve.cli.commands.devices import devices
from convserve.cli.commands.list import list_layers
from convserve.cli.commands.quantize import quantize
from convserve.cli.commands.register import pack, register
from convserve.cli.commands.run import run
from convserve.cli.commands.selftest import selftest
from convserve.cli.commands.serve import serve
from convserve.cli.commands.show import show
from convserve.cli.commands.tune import tune
from convserve.cli.commands.versions import rollback, versions
from convserve.cli.terminal import printable
from convserve.errors import Error

app = typer.Typer(
    name="convserve",
    help="Serve convolutions and convolutional networks, and talk to a server that does. "
    "A layer is whatever is registered under one name: one convolution, or a whole network.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

for command in (
    demo,
    serve,
    devices,
    register,
    pack,
    quantize,
    list_layers,
    show,
    run,
    tune,
    bench,
    selftest,
    versions,
    rollback,
    delete,
):
    app.command(command.__name__.partition("_")[0])(command)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a label may not fit the locale
    try:
        app(prog_name="convserve")
    except Error as error:
        sys.exit(f"{error.code.name}: {printable(error.message)}")
