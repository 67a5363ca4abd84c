"""Builds the Dockerfile with buildah, and runs the result as Compose would.

    python -m scripts.image.check

The server runs as the image's user on a read-only root. Size and idle memory must meet their
targets. The restart time depends on the machine, so it is only reported.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import convserve as cs
from scripts.image.buildah import Buildah
from scripts.image.chroot import Image
from tests.support.networks import resnet18
from tests.support.server import ServerProcess, admits, eventually, running_server

ROOT = Path(__file__).parents[2]
MOST_INSTALLED_MB, MOST_IDLE_MB = 250, 120
PICTURE = np.random.default_rng(0).standard_normal((1, 3, 224, 224), np.float32)


class Container:
    """The image with its volumes and a /tmp under `folder`."""

    def __init__(self, image: Image, folder: Path) -> None:
        self.image, self.folder = image, folder
        self.mounts = {}
        for number, path in enumerate([*image.volumes, "/tmp"]):
            self.mounts[path] = folder / f"volume-{number}"
            subprocess.run(["cp", "-a", image.path(path), self.mounts[path]], check=True)

    def command(self, argv: list[str], **env: str) -> list[str]:
        return self.image.command(argv, env, self.mounts, read_only=True)

    def serve(self):
        """On loopback, since the host's network is shared."""
        env = self.image.env
        folders = "--data-dir", env["CONVSERVE_DATA_DIR"], "--cache-dir", env["CONVSERVE_CACHE_DIR"]
        launcher = self.command(self.image.entrypoint)
        return running_server(self.folder, *folders, launcher=launcher)

    def owner_of(self, server: ServerProcess) -> cs.Client:
        """A client with the credentials that the server made."""
        folder = self.mounts[self.image.env["CONVSERVE_CREDENTIALS_DIR"]]
        tokens = dict(map(str.split, (folder / "tokens").read_text().splitlines()))
        assert not admits(server.client(ca_file=folder / "server.pem"))
        return server.client(ca_file=folder / "server.pem", token=tokens["admin"])

    def is_healthy(self, server: ServerProcess) -> bool:
        probe = self.image.healthcheck
        command = self.command(probe, CONVSERVE_METRICS_LISTEN=server.metrics_address)
        return subprocess.run(command, capture_output=True).returncode == 0


def check_serving(container: Container) -> float:
    """Gives the idle server's resident megabytes."""
    model = cs.from_onnx(resnet18())
    expected = cs.prepare(model, device="cpu", tune="off")(PICTURE)
    with container.serve() as server, container.owner_of(server) as client:
        assert os.stat(f"/proc/{server.process.pid}").st_uid != 0
        assert container.is_healthy(server)
        inside = [*container.image.entrypoint, "list"]
        subprocess.run(container.command(inside, CONVSERVE_SERVER=server.address), check=True)
        idle = server.resident_bytes() / 1e6
        client.register("resnet18", model, tune_shapes=[PICTURE.shape])
        eventually(lambda: server.events("layer_prepared"), "tuning")
    assert server.process.returncode == 0
    assert not container.is_healthy(server)

    start = time.monotonic()
    with container.serve() as server, container.owner_of(server) as client:
        result = client.run("resnet18", PICTURE)
        print(f"restart to ResNet-18's first result: {time.monotonic() - start:.2f} s")
        print(f"resident with ResNet-18: {server.resident_bytes() / 1e6:.0f} MB")
        eventually(lambda: server.events("layer_prepared"), "the stored tuning")
        assert server.metrics().total("convserve_tuning_candidates_total") == 0
    np.testing.assert_allclose(result, expected, atol=1e-3 * np.abs(expected).max())
    return idle


def check(image: Image) -> None:
    installed = int(subprocess.check_output(["du", "-sb", image.root]).split()[0]) / 1e6
    with tempfile.TemporaryDirectory() as folder:
        idle = check_serving(Container(image, Path(folder)))
    print(f"installed, with Debian and Python: {installed:.0f} MB (at most {MOST_INSTALLED_MB})")
    print(f"resident when idle: {idle:.0f} MB (at most {MOST_IDLE_MB})")
    if installed > MOST_INSTALLED_MB or idle > MOST_IDLE_MB:
        sys.exit("The image has outgrown its targets.")


def main() -> None:
    folder = ROOT / "build/image"
    cache = Path(os.environ.get("CCACHE_DIR", folder / "ccache"))
    for path in (folder, cache):
        path.mkdir(parents=True, exist_ok=True)
    with Buildah(folder).built(ROOT, ROOT / "deploy/Dockerfile", cache) as image:
        check(image)


if __name__ == "__main__":
    main()
