"""Runs commands in an image's root, as its user. It needs root, and shares the host's network.

A container runtime would need to manage cgroups, which CI's machines may not allow.
"""

import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass
class Image:
    root: Path
    env: dict[str, str]
    workdir: str
    user: str
    entrypoint: list[str]
    healthcheck: list[str]
    volumes: list[str]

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
