"""Finding and opening devices. The back ends are imported only when asked for."""

import os
import re
from collections.abc import Collection
from pathlib import Path

from convserve.engine.backend.device import Device
from convserve.engine.backend.resource import Budget
from convserve.errors import FailedPrecondition, invalid

_NAME = re.compile(r"auto|cpu|opencl(:(0|[1-9][0-9]{0,3}))?")


def checked_device_name(name: object) -> str:
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise invalid("device", name, "auto, cpu, opencl or opencl:N")
    return name


def default_cache_dir() -> Path:
    if chosen := os.environ.get("CONVSERVE_CACHE_DIR"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "convserve")


def open_cpu(
    threads: int | None = None, cores: Collection[int] | None = None, budget: Budget | None = None
) -> Device:
    """By default, as many threads as the CPU affinity and the cgroup's quota allow."""
    from convserve.engine.cpu.device import CpuDevice

    return CpuDevice(threads=threads, cores=cores, budget=budget)


def open_device(name: str, threads: int | None, cache_dir: Path) -> Device:
    """`auto` is the first real GPU, else the CPU. `opencl` is the first device, GPUs first."""
    if checked_device_name(name) == "cpu":
        return open_cpu(threads)
    from convserve.engine.opencl.discovery import discover

    found = discover()
    for entry in found.devices:
        if name in ("opencl", entry.info.name) or (name == "auto" and entry.info.is_gpu):
            return entry.open(cache_dir, threads=threads)
    if name == "auto":
        return open_cpu(threads)
    present = ", ".join(entry.info.name for entry in found.devices)
    why = f"there is {present}." if present else " ".join(found.notes)
    raise FailedPrecondition(f"device {name} is not available: {why}")
