"""What all commands have in common."""

import subprocess
import sys

import onnx
import typer

from convserve.cli import app
from tests.cli.samples import COMMAND
from tests.support.onnx_models import parse


def test_names_from_a_file_cannot_drive_the_terminal(convserve):
    model = parse("float[1] x", "y = Erf(x)")
    model.graph.node[0].op_type = "\x1b[2J"
    onnx.save(model, "m.onnx")
    assert r"\x1b[2J (node 'y')" in convserve.error("register m m.onnx")


def test_an_error_is_one_line_and_status_one(tmp_path):
    command = [*COMMAND, "list", "--server", f"unix:{tmp_path}/none"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert done.stderr.startswith("UNAVAILABLE: ")


def test_starting_loads_nothing_heavy():
    code = "import sys, convserve.cli; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"grpc", "numpy", "onnx", "PIL", "pyopencl", "rich"} & set(loaded)


def test_every_command_that_prints_a_result_has_json():
    commands = typer.main.get_command(app).commands
    without = [
        name for name, it in commands.items() if all("--json" not in p.opts for p in it.params)
    ]
    assert without == ["serve"]
