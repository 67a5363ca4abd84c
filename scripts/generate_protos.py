"""Regenerates the committed Python from proto/.

usage: python scripts/generate_protos.py [FOLDER]    (by default service/)
"""

import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PROTO = ROOT / "proto"

# protoc makes its output refuse any runtime older than itself. The builder calls that remain
# are the same from protobuf 6.30 to 7.
VERSION_GATE = re.compile(
    r"^(# Protobuf Python Version.*|.*import runtime_version.*|_runtime_version\.[^)]*\))\n", re.M
)


def protoc(*arguments: object) -> None:
    plugins = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    command = [sys.executable, "-m", "grpc_tools.protoc", f"-I{PROTO}", *map(str, arguments)]
    subprocess.run(command, check=True, env={**os.environ, "PATH": plugins})


def generate(target: Path) -> None:
    protoc(f"--python_out={target}", f"--mypy_out=quiet:{target}", *PROTO.glob("convserve/v1/*"))
    for module in target.glob("convserve/v1/*_pb2.py"):
        module.write_text(VERSION_GATE.sub("", module.read_text()))
    # A descriptor set, not a module: it must stay out of protobuf's default pool.
    descriptors = target / "convserve/wire/inference.binpb"
    descriptors.parent.mkdir(exist_ok=True)
    protoc(f"--descriptor_set_out={descriptors}", PROTO / "inference/inference.proto")


if __name__ == "__main__":
    generate(Path(sys.argv[1]) if sys.argv[1:] else ROOT / "service")
