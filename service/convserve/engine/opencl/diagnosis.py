"""Why OpenCL does not offer a GPU: no driver, one that cannot load, no node or no permission."""

import ctypes
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

_GPU_NODES = ("dri/renderD*", "mali[0-9]*", "kgsl-3d[0-9]*", "nvidia[0-9]*")
# Our image names these vendors' libraries on every box, in case the host mounts them.
_OPTIONAL_ICDS = {"mali.icd": "mali[0-9]*", "nvidia.icd": "nvidia[0-9]*"}
_RUSTICL = "Mesa's Rusticl: mesa-opencl-icd from Debian 13 on, with RUSTICL_ENABLE=panfrost"
_INTEL = "intel-opencl-icd, which Debian 12 has and Debian 13 does not"
# What gives OpenCL on each of Linux's drivers.
_PACKAGES = {"panfrost": _RUSTICL, "panthor": _RUSTICL, "i915": _INTEL, "xe": _INTEL}


def explain_broken_drivers(dev: Path = Path("/dev")) -> list[str]:
    """The loader passes over these in silence, even when another driver offers a GPU."""
    notes = [note for icd in _icd_files(dev) for note in _load_errors(icd)]
    if any(dev.glob("nvidia[0-9]*")) and not (dev / "nvidia-uvm").exists():
        notes.append(
            f"NVIDIA's OpenCL needs {dev}/nvidia-uvm. Run `nvidia-modprobe -u -c 0` on the host."
        )
    return notes


def explain_missing_gpu(
    platforms: Sequence[str], dev: Path = Path("/dev"), sys: Path = Path("/sys")
) -> list[str]:
    return [*_driver_notes(platforms, dev), *_node_notes(dev, sys)]


def _icd_folder() -> Path:
    return Path(os.environ.get("OCL_ICD_VENDORS") or "/etc/OpenCL/vendors")


def _icd_files(dev: Path) -> list[Path]:
    files = sorted(_icd_folder().glob("*.icd"))
    absent = [name for name, node in _OPTIONAL_ICDS.items() if not any(dev.glob(node))]
    return [it for it in files if it.name not in absent]


def _load_errors(icd: Path) -> Iterator[str]:
    try:
        name = icd.read_text(errors="replace").strip()
        library = ctypes.CDLL(name)
    except (OSError, ValueError) as error:
        yield f"The driver in {icd} does not load: {error}."
        return
    entries = "clIcdGetPlatformIDsKHR", "clGetExtensionFunctionAddress"
    if not any(hasattr(library, entry) for entry in entries):
        yield f"The driver in {icd} was built without ICD support. Install another {name}."


def _driver_notes(platforms: Sequence[str], dev: Path) -> list[str]:
    if platforms:
        notes = [f"No installed OpenCL driver ({', '.join(platforms)}) offers a GPU."]
        if "rusticl" in platforms and not os.environ.get("RUSTICL_ENABLE"):
            notes.append("Rusticl hides its devices until RUSTICL_ENABLE is set, as to panfrost.")
        return notes
    files = _icd_files(dev)
    if not files:
        return [f"No OpenCL driver is installed: {_icd_folder()} has no .icd file for this box."]
    return [
        f"The driver in {icd} loads but finds no GPU. Check that it suits the kernel's GPU driver."
        for icd in files
        if not any(_load_errors(icd))
    ]


def _node_notes(dev: Path, sys: Path) -> list[str]:
    nodes = sorted(node for pattern in _GPU_NODES for node in dev.glob(pattern) if node.exists())
    if not nodes:
        return [
            f"There is no GPU device node in {dev} (dri/renderD*, mali0, kgsl-3d0 or nvidia0). "
            "A container has one only if it is passed in."
        ]
    return [_access_note(node, sys) for node in nodes]


def _access_note(node: Path, sys: Path) -> str:
    if not os.access(node, os.R_OK | os.W_OK):
        user, group = os.getuid(), node.stat().st_gid
        return f"User {user} has no permission to open {node}; add it to group {group}."
    note = f"{node} can be opened, so what is missing is an OpenCL driver for it."
    driver = (sys / "class/drm" / node.name / "device/driver").resolve().name
    return f"{note} That is {_PACKAGES[driver]}." if driver in _PACKAGES else note
