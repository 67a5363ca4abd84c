"""Carries out a Dockerfile in clean Debian roots, where there is no Docker engine.

It needs root, and knows only the instructions that ours uses. The host's network is shared.
"""

import json
import os
import shlex
import shutil
import ssl
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from string import Template

# What Debian's -slim images leave out.
SLIM = ("usr/share/doc", "usr/share/info", "usr/share/locale", "usr/share/man")
HOST_CERTIFICATES = "/run/host-certificates.pem"
# Unless these are as on the host, its cached objects are of no use.
CCACHE_KEYS = ("CONVSERVE_WERROR", "CXX", "LANG", "LC_ALL", "LC_CTYPE")


@dataclass
class Image:
    root: Path
    env: dict[str, str] = field(default_factory=lambda: {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"})
    workdir: str = "/"
    user: str = "0:0"
    # The instructions that take a JSON list: CMD, ENTRYPOINT, HEALTHCHECK and VOLUME.
    lists: dict[str, list[str]] = field(default_factory=dict)

    def command(
        self,
        argv: Sequence[str],
        env: Mapping[str, str],
        mounts: Mapping[str, Path],
        read_only: bool = False,
    ) -> list[str]:
        """A host command that becomes `argv` inside the image. Its mounts end with it."""
        root = str(self.root)
        steps = [["mount", "--bind", root, root]]
        system = {path: Path(path) for path in ("/dev", "/proc", "/sys")}
        for target, source in {**system, **mounts}.items():
            inside = self.path(target)
            if not inside.exists():
                steps.append(
                    ["mkdir", "-p", str(inside)] if source.is_dir() else ["touch", str(inside)]
                )
            steps.append(["mount", "--rbind", str(source), str(inside)])
        if read_only:
            steps.append(["mount", "-o", "remount,bind,ro", root])
        variables = [f"{name}={value}" for name, value in {**self.env, **env}.items()]
        enter = ["exec", "chroot", f"--userspec={self.user}", root, "env", "-i", "-C", self.workdir]
        script = " && ".join(map(shlex.join, [*steps, [*enter, *variables]]))
        return ["unshare", "--mount", "sh", "-c", f'{script} "$@"', "sh", *argv]

    def path(self, inside: str) -> Path:
        return self.root / os.path.join(self.workdir, inside).lstrip("/")


class Builder:
    """Builds under `folder`. A cache mount is given the host's folder `cache`."""

    def __init__(self, context: Path, folder: Path, cache: Path) -> None:
        self.context, self.folder, self.cache = context, folder, cache
        self.arguments: dict[str, str] = {}
        self.stages: dict[str, Image] = {}

    def build(self, dockerfile: Path) -> Image:
        ignored = Path(f"{dockerfile}.dockerignore").read_text().split()
        self.ignored = [pattern.removeprefix("**/") for pattern in ignored]
        for keyword, rest in instructions(dockerfile):
            print(keyword, rest[:80], flush=True)
            self._apply(keyword, rest)
        return self.image

    def _apply(self, keyword: str, rest: str) -> None:
        match keyword:
            case "ARG":
                self.arguments |= assignments(rest)
            case "FROM":
                self._start(*Template(rest).substitute(self.arguments).split(" AS "))
            case "RUN":
                self._run(rest)
            case "COPY":
                self._copy(rest.split())
            case "WORKDIR":
                self.image.workdir = rest
                self.image.path(".").mkdir(exist_ok=True)
            case "ENV":
                self.image.env |= assignments(rest)
            case "USER":
                self.image.user = rest
            case "CMD" | "ENTRYPOINT" | "HEALTHCHECK" | "VOLUME":
                self.image.lists[keyword] = json.loads(rest[rest.index("[") :])
            case "EXPOSE":
                pass
            case _:
                raise ValueError(f"cannot carry out {keyword}")

    def _start(self, base: str, name: str = "image") -> None:
        self.image = self.stages[name] = Image(self.folder / name)
        subprocess.run(["rm", "-rf", "--one-file-system", self.image.root], check=True)
        if base == "scratch":
            return
        release = base.removeprefix("debian:").removesuffix("-slim")
        clean = self.folder / release
        if not clean.exists():
            bootstrap(release, clean)
        subprocess.run(["cp", "-a", clean, self.image.root], check=True)

    def _run(self, script: str) -> None:
        mounts = {path: Path(path) for path in ("/etc/hosts", "/etc/resolv.conf")}
        mounts[HOST_CERTIFICATES] = Path(ssl.get_default_verify_paths().cafile)
        if script.startswith("--mount=type=cache,target="):
            option, script = script.split(maxsplit=1)
            mounts[option.rpartition("=")[2]] = self.cache
        env = {"PIP_CERT": HOST_CERTIFICATES, "DEBIAN_FRONTEND": "noninteractive", **self.arguments}
        env |= {name: os.environ[name] for name in CCACHE_KEYS if name in os.environ}
        command = self.image.command(["sh", "-c", script], env, mounts)
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)

    def _copy(self, words: list[str]) -> None:
        target = self.image.path(words.pop())
        if words[0].startswith("--from="):
            stage = self.stages[words[0].removeprefix("--from=")]
            subprocess.run(["cp", "-aT", stage.path(words[1]), target], check=True)
            return
        for source in (self.context / word for word in words):
            if source.is_dir():
                shutil.copytree(source, target, symlinks=True, ignore=self._ignored_in)
            else:
                shutil.copy(source, target)

    def _ignored_in(self, folder: str, names: list[str]) -> list[str]:
        return [name for name in names if any(map(Path(folder, name).match, self.ignored))]


def instructions(dockerfile: Path) -> Iterator[tuple[str, str]]:
    for line in dockerfile.read_text().replace("\\\n", "").splitlines():
        if line and not line.startswith("#"):
            keyword, rest = line.split(maxsplit=1)
            yield keyword, rest


def assignments(text: str) -> dict[str, str]:
    return dict(word.split("=", 1) for word in shlex.split(text))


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
