"""Runs the aarch64 build, and the peers' aarch64 wheels, under a qemu that counts blocks."""

import json
import os
import subprocess
import tempfile
from pathlib import Path

from benchmarks.arm.pricing import Block

PROJECT = Path(__file__).parents[2]
BUILD = PROJECT / "build/arm"
TOOLS = BUILD / "model"


def emulate(core: str, module: str, *arguments: object) -> tuple[list[list[Block]], str]:
    """The blocks of each call that the module records with a BlockCounter, and its output."""
    if not (TOOLS / "count_blocks.so").exists():
        raise SystemExit("Run scripts/arm/set-up-model.sh first.")
    root = BUILD / "sysroot"
    qemu = TOOLS / "qemu/bin/qemu-execve-aarch64", "-cpu", core, "-L", root
    python = "-plugin", TOOLS / "count_blocks.so", root / "usr/bin/python3", "-m", module
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "results").touch()
        environment = {
            **{name: it for name, it in os.environ.items() if name.startswith("CONVSERVE_")},
            "BLOCK_COUNTS": f"{folder}/counts",
            "BLOCK_RESULTS": f"{folder}/results",
            "CONVSERVE_CACHE_DIR": folder,
            "OPENBLAS_NUM_THREADS": "1",
            "PYTHONHOME": str(root / "usr"),
            "PYTHONPATH": os.pathsep.join(map(str, (BUILD / "site", TOOLS / "peers", PROJECT))),
        }
        command = list(map(str, (*qemu, *python, *arguments)))
        done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
        if done.returncode:
            raise SystemExit(f"{module} failed as a {core}:\n{done.stderr[-2000:]}")
        records = map(json.loads, Path(folder, "results").read_text().splitlines())
        return [[Block(*it) for it in blocks] for blocks in records], done.stdout
