"""Why OpenCL offers no GPU: no driver, no device node, or no permission."""

import os
from collections.abc import Sequence
from pathlib import Path

_GPU_NODES = ("dri/renderD*", "mali[0-9]*", "kgsl-3d[0-9]*", "nvidia[0-9]*")


def explain_missing_gpu(platforms: Sequence[str], dev: Path = Path("/dev")) -> list[str]:
    return [*_driver_notes(platforms), *_node_notes(dev)]


def _driver_notes(platforms: Sequence[str]) -> list[str]:
    if platforms:
        notes = [f"No installed OpenCL driver ({', '.join(platforms)}) offers a GPU."]
        if "rusticl" in platforms and not os.environ.get("RUSTICL_ENABLE"):
            notes.append("Rusticl hides its devices until RUSTICL_ENABLE is set, as to panfrost.")
        return notes
    folder = Path(os.environ.get("OCL_ICD_VENDORS") or "/etc/OpenCL/vendors")
    files = sorted(path.name for path in folder.glob("*.icd"))
    if not files:
        return [f"No OpenCL driver is installed: {folder} has no .icd file."]
    return [
        f"No OpenCL driver started. Check that the library named in {', '.join(files)} in "
        f"{folder} exists and suits the kernel's GPU driver."
    ]


def _node_notes(dev: Path) -> list[str]:
    nodes = sorted(node for pattern in _GPU_NODES for node in dev.glob(pattern) if node.exists())
    if not nodes:
        return [
            f"There is no GPU device node in {dev} (dri/renderD*, mali0, kgsl-3d0 or nvidia0). "
            "A container has one only if it is passed in."
        ]
    return list(map(_access_note, nodes))


def _access_note(node: Path) -> str:
    if os.access(node, os.R_OK | os.W_OK):
        return f"{node} can be opened, so what is missing is an OpenCL driver for it."
    user, group = os.getuid(), node.stat().st_gid
    return f"User {user} has no permission to open {node}; add it to group {group}."
