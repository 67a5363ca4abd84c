"""What the operating system says about the processor and this process's share of it."""

import math
import os
import platform
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

_ROOT = Path("/")
# Cortex-A34, A53, A35, A55, A510 and A520, and Qualcomm's little Kryo cores.
_IN_ORDER_PARTS = {"0xd02", "0xd03", "0xd04", "0xd05", "0xd46", "0xd80", "0x801", "0x803", "0x805"}


def allowed_cores() -> set[int]:
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


def default_threads(cores: int, root: Path = _ROOT) -> int:
    """A thread for each core, but no more than the cgroups' quotas can keep running."""
    return max(1, math.floor(min([cores, *_quotas(root)])))


def cgroup_folders(controller: str, root: Path = _ROOT) -> Iterator[Path]:
    """Of this process's cgroup and of each one above it, in version 1 and in version 2."""
    for line in _text(root / "proc/self/cgroup").splitlines():
        _, controllers, name = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        # A container may see its own cgroup at the mount's top, whatever the name says.
        group = PurePosixPath(name.lstrip("/"))
        for level in (group, *group.parents):
            yield root / "sys/fs/cgroup" / controllers / level


def _quotas(root: Path) -> Iterator[float]:
    """In cores."""
    for folder in cgroup_folders("cpu", root):
        version_1 = [_text(folder / f"cpu.cfs_{part}_us") for part in ("quota", "period")]
        quota, period = _text(folder / "cpu.max").split() or version_1
        if quota.isdigit():  # "max" or -1 where there is none
            yield int(quota) / int(period)


def processor_name(root: Path = _ROOT) -> str:
    """Arm kernels give no name, only the part number of each kind of core."""
    lines = (line.partition(":") for line in _text(root / "proc/cpuinfo").splitlines())
    fields = sorted({(key.strip(), value.strip()) for key, _, value in lines})
    names = [value for key, value in fields if key == "model name"]
    parts = [value for key, value in fields if key == "CPU part"]
    return " + ".join(names) or " ".join([platform.machine(), *parts])


def processor_family(cores: Collection[int], root: Path = _ROOT) -> str:
    """A section of costs.toml. Where big and little cores are mixed, the big ones do most."""
    parts, core = set(), ""
    for line in _text(root / "proc/cpuinfo").splitlines():
        key, _, value = (it.strip() for it in line.partition(":"))
        if key == "processor":
            core = value
        elif key == "CPU part" and int(core) in cores:
            parts.add(value)
    if parts and parts <= _IN_ORDER_PARTS:
        return "arm-in-order"
    return "arm-out-of-order" if parts or platform.machine() in ("aarch64", "arm64") else "x86"


def cache_bytes(core: int, level: int, root: Path = _ROOT) -> int | None:
    for index in (root / f"sys/devices/system/cpu/cpu{core}/cache").glob("index*"):
        size = _text(index / "size").removesuffix("K")
        holds_data = _text(index / "type") != "Instruction"
        if holds_data and _text(index / "level") == str(level) and size.isdigit():
            return int(size) << 10
    return None


def memory_bytes() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def _text(path: Path) -> str:
    with suppress(OSError):
        return path.read_text().strip()
    return ""
