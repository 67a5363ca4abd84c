"""Builds the Dockerfile with buildah, on a Debian base that is bootstrapped and not pulled."""

import json
import os
import re
import shutil
import ssl
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from scripts.image.chroot import Image

# What Debian's -slim images leave out.
SLIM = ("usr/share/doc", "usr/share/info", "usr/share/locale", "usr/share/man")
HOST_CERTIFICATES, HOST_CCACHE = "/run/host-certificates.pem", "/run/host-ccache"
# Unless these are as on the host, its cached objects are of no use.
CCACHE_KEYS = ("CONVSERVE_WERROR", "CXX", "LANG", "LC_ALL", "LC_CTYPE")


class Buildah:
    """With all its images under `folder`."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._command = ["buildah", "--root", folder / "storage", "--runroot", folder / "run"]

    @contextmanager
    def built(self, context: Path, dockerfile: Path, ccache: Path) -> Iterator[Image]:
        (release,) = re.findall(r"^ARG DEBIAN=(\w+)", dockerfile.read_text(), re.MULTILINE)
        try:
            self._make_base(release)
            certificates = ssl.get_default_verify_paths().cafile
            options = [
                *("--isolation=chroot", "--network=host", "--pull-never"),
                "--format=docker",  # OCI's has no health check
                f"--volume={certificates}:{HOST_CERTIFICATES}:ro",
                f"--volume={ccache}:{HOST_CCACHE}",
                f"--build-arg=CCACHE_DIR={HOST_CCACHE}",
                f"--ignorefile={dockerfile}.dockerignore",
            ]
            build = "build", *options, "--file", dockerfile, "--tag", "convserve", context
            subprocess.run([*self._command, *build], check=True)
            yield self._mounted("convserve")
        finally:
            self._run("rm", "--all")
            self._run("rmi", "--all", "--force")

    def _make_base(self, release: str) -> None:
        """Its variables reach only the stages that build: the last starts from scratch."""
        root = self._folder / release
        if not root.exists():
            bootstrap(release, root)
        env = {"PIP_CERT": HOST_CERTIFICATES, "DEBIAN_FRONTEND": "noninteractive"}
        env |= {name: os.environ[name] for name in CCACHE_KEYS if name in os.environ}
        base = self._run("from", "scratch")
        subprocess.run(["cp", "-aT", root, self._run("mount", base)], check=True)
        self._run("config", *(f"--env={name}={value}" for name, value in env.items()), base)
        self._run("commit", "--quiet", "--rm", base, f"docker.io/library/debian:{release}-slim")

    def _mounted(self, name: str) -> Image:
        config = json.loads(self._run("inspect", "--type=image", name))["Docker"]["config"]
        return Image(
            root=Path(self._run("mount", self._run("from", "--pull-never", name))),
            env=dict(it.split("=", 1) for it in config["Env"]),
            workdir=config["WorkingDir"] or "/",
            user=config["User"],
            entrypoint=config["Entrypoint"],
            healthcheck=config["Healthcheck"]["Test"][1:],
            volumes=list(config["Volumes"]),
        )

    def _run(self, *arguments: object) -> str:
        return subprocess.check_output([*self._command, *map(str, arguments)], text=True).strip()


def bootstrap(release: str, root: Path) -> None:
    """A minimal Debian, trimmed as the official slim image is."""
    partial = root.with_suffix(".partial")
    subprocess.run(["rm", "-rf", "--one-file-system", partial], check=True)
    debootstrap = ["debootstrap", "--variant=minbase", release, partial]
    subprocess.run(["unshare", "--mount", *debootstrap], check=True, stdout=subprocess.DEVNULL)
    for folder in (*SLIM, "var/cache/apt", "var/lib/apt/lists"):
        shutil.rmtree(partial / folder)
        (partial / folder).mkdir()
    excluded = "".join(f"path-exclude /{folder}/*\n" for folder in SLIM)
    (partial / "etc/dpkg/dpkg.cfg.d/slim").write_text(f"{excluded}force-unsafe-io\n")
    (partial / "etc/apt/apt.conf.d/retries").write_text('Acquire::Retries "3";\n')
    # The official image also takes security updates. With the host's headers, ccache hits too.
    sources = Path("/etc/apt/sources.list.d/debian.sources")
    if sources.exists() and release in sources.read_text():
        shutil.copy(sources, partial / sources.relative_to("/"))
        (partial / "etc/apt/sources.list").unlink()
    partial.rename(root)
