"""A server with shared memory on, and layers that the tests of the transport call."""

from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import convserve as cs
from convserve import ops
from tests.support.filters import small_layer
from tests.support.server import running_server

LAYER = small_layer()
IDENTITY = cs.Conv2d(np.ones((1, 1, 1, 1)))
SUM_AND_DIFFERENCE = cs.Pipeline(
    ["a", "b"],
    [
        cs.Node("sum", ops.Binary("add"), ["a", "b"]),
        cs.Node("difference", ops.Binary("subtract"), ["a", "b"]),
    ],
    ["sum", "difference"],
)
CAMERA = cs.Pipeline(
    "frame", [cs.Node("image", ops.Image("rgb", 4, fit="letterbox", fill=0), "frame")], "image"
)


@contextmanager
def sharing_server(*flags, **options):
    """Its folder is short enough for a socket's path, and open to other users."""
    with TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o755)
        sharing = "--shared-memory-socket", folder / "shm"
        with running_server(folder, "--devices", "cpu", *sharing, *flags, **options) as server:
            server.socket = folder / "shm"
            with server.client() as client:
                client.register("layer", LAYER, precision="fp32-strict")
                client.register("identity", IDENTITY)
                client.register("both", SUM_AND_DIFFERENCE)
                client.register("camera", CAMERA)
            yield server
