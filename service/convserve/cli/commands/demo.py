"""`convserve demo`."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from convserve.cli.options import Device, Json, option
from convserve.cli.terminal import print_line
from convserve.errors import Unavailable, invalid

_LONGEST_SIDE = 1024


def demo(
    picture: Annotated[
        Path | None,
        typer.Argument(metavar="[PICTURE]", help="A picture to use in place of the built-in one."),
    ] = None,
    out: Annotated[Path, option("FILE", "The picture to write.", "--out", "-o")] = Path("demo.png"),
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Start a server, send a picture through a filter bank, and stop."""
    import numpy as np

    from convserve.cli.commands.demo_filters import filter_bank, landscape
    from convserve.cli.commands.run_report import print_kernels, print_reply_json, time_summary
    from convserve.cli.files.access import refuse_overwriting
    from convserve.cli.files.picture_reading import as_bytes, as_image, read_bytes
    from convserve.cli.files.picture_writing import is_picture, sheet, write_picture
    from convserve.client import Client

    if not is_picture(out):
        raise invalid("--out", str(out), "a picture, such as demo.png")
    refuse_overwriting("--out", out, [picture])
    original = as_image(landscape() if picture is None else read_bytes(picture, 3))
    original.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    x = np.moveaxis(np.asarray(original), -1, 0)[np.newaxis]

    with _own_server() as address, Client(address) as client:
        if not as_json:
            print_line(f"Started a server on {address}")
        client.register("filters", filter_bank())
        client.run("filters", x, device=device)  # plans and compiles, which the next call reuses
        reply = client.run_detailed("filters", x, device=device, kernel_times=True)

    tiles = [as_image(as_bytes(np.moveaxis(y[0], 0, -1))) for y in reply.outputs.values()]
    write_picture(out, sheet([original, *tiles], ["original", *reply.outputs]))
    if as_json:
        print_reply_json(reply)
        return
    size, count = f"{original.width}x{original.height}", len(reply.outputs)
    print_line(f"Sent a {size} picture through {count} filters on {reply.device}:")
    print()
    print_kernels(reply)
    print()
    print_line(f"{time_summary(reply)}; wrote {out}")


@contextmanager
def _own_server() -> Iterator[str]:
    """On a free port, with an empty store and none of the user's settings for a real one."""
    settings = ("CONVSERVE_CACHE_DIR", "CONVSERVE_CPU_ISA", "CONVSERVE_CPU_THREADS")
    env = {k: v for k, v in os.environ.items() if k in settings or not k.startswith("CONVSERVE_")}
    ports = "--listen", "127.0.0.1:0", "--metrics-listen", "127.0.0.1:0"
    with tempfile.TemporaryDirectory(prefix="convserve-demo-") as folder:
        command = sys.executable, "-P", "-m", "convserve", "serve", *ports, "--data-dir", folder
        with subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True) as server:
            try:
                yield _address(server)
            finally:
                server.terminate()
                server.communicate()


def _address(server: "subprocess.Popen[str]") -> str:
    line = ""
    for line in server.stderr or ():
        if line.startswith("{") and (entry := json.loads(line)).get("event") == "serving":
            return str(entry["addresses"][0])
    raise Unavailable(f"the demo's server did not start: {line.strip()}")
