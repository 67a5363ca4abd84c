"""What algorithms may know of a device: its extensions, its limits and a rough speed."""

from dataclasses import dataclass
from typing import Literal, Protocol

import pyopencl as cl

Family = Literal["mali", "adreno", "intel", "nvidia", "amd", "cpu", "other"]


@dataclass(frozen=True, kw_only=True)
class Traits:
    family: Family  # "cpu" for every runtime that is not a GPU
    extensions: frozenset[str]
    compute_units: int
    max_group_size: int
    max_group_shape: tuple[int, ...]
    local_bytes: int
    shares_host_memory: bool
    compute_capability: tuple[int, int]  # NVIDIA's; (0, 0) elsewhere
    flops: float  # fp32 peak, estimated
    bandwidth: float  # bytes a second, estimated
    launch_seconds: float  # between back-to-back launches, estimated
    busy_items: int  # about how many work items it takes to fill the device

    @property
    def half_arithmetic(self) -> bool:
        return "cl_khr_fp16" in self.extensions

    @property
    def imports_host_memory(self) -> bool:
        return "cl_arm_import_memory_host" in self.extensions

    @property
    def subgroups(self) -> bool:
        return {"cl_intel_subgroups", "cl_intel_required_subgroup_size"} <= self.extensions

    @property
    def tensor_cores(self) -> bool:
        """Those of Ampere and later, which take tf32 as well as fp16."""
        return self.compute_capability >= (8, 0)

    @property
    def large(self) -> bool:
        """A discrete card."""
        return self.family != "cpu" and not self.shares_host_memory

    def fits(self, local: tuple[int, ...]) -> bool:
        """Whether the device takes a work group of this shape."""
        size = 1
        for count, limit in zip(local, self.max_group_shape, strict=False):
            size *= count
            if count > limit:
                return False
        return size <= self.max_group_size

    def seconds(self, operations: float, moved_bytes: float, items: float | None = None) -> float:
        """One launch by the roofline model, slower if its work items cannot fill the device."""
        filled = 1.0 if items is None else min(1.0, items / self.busy_items)
        # The two overlap, but not perfectly.
        shorter, longer = sorted((operations / self.flops, moved_bytes / self.bandwidth))
        return self.launch_seconds + (longer + 0.1 * shorter) / filled


class Target(Protocol):
    """The device as an algorithm sees it."""

    @property
    def traits(self) -> Traits: ...


@dataclass(frozen=True)
class _Unit:
    """A typical compute unit. OpenCL reports their number and clock, and nothing else."""

    lanes: int  # fp32 multiply-adds a cycle
    items: int  # work items that keep it busy
    flops_per_byte: float  # the device's peak over its memory bandwidth
    launch_seconds: float


_UNITS: dict[Family, _Unit] = {
    "mali": _Unit(48, 512, 20, 25e-6),
    "adreno": _Unit(192, 1024, 25, 25e-6),
    "intel": _Unit(8, 112, 12, 10e-6),
    "nvidia": _Unit(128, 1024, 25, 6e-6),
    "amd": _Unit(64, 1024, 30, 5e-6),
    "cpu": _Unit(4, 64, 2, 20e-6),
    "other": _Unit(32, 512, 15, 25e-6),
}
_NAMES: dict[str, Family] = {
    "mali": "mali",
    "adreno": "adreno",
    "qualcomm": "adreno",
    "intel": "intel",
    "nvidia": "nvidia",
    "advanced micro devices": "amd",
    "radeon": "amd",
}
_TYPICAL_MEGAHERTZ = 800


def _family(device: cl.Device) -> Family:
    # Oclgrind claims every type at once.
    if device.type & cl.device_type.CPU or not device.type & cl.device_type.GPU:
        return "cpu"
    text = f"{device.vendor} {device.name}".lower()
    return next((family for word, family in _NAMES.items() if word in text), "other")


def _shares_host_memory(device: cl.Device) -> bool:
    try:
        return bool(device.host_unified_memory)
    except cl.Error:  # deprecated since OpenCL 2.0
        return False


def read_traits(device: cl.Device) -> Traits:
    family, extensions = _family(device), frozenset(device.extensions.split())
    unit, units = _UNITS[family], device.max_compute_units
    # Adreno reports a clock of 1 MHz, and Rusticl of 0.
    megahertz = device.max_clock_frequency
    flops = 2e6 * unit.lanes * units * (megahertz if megahertz > 100 else _TYPICAL_MEGAHERTZ)
    capability = (0, 0)
    if "cl_nv_device_attribute_query" in extensions:
        capability = device.compute_capability_major_nv, device.compute_capability_minor_nv
    return Traits(
        family=family,
        extensions=extensions,
        compute_units=units,
        max_group_size=device.max_work_group_size,
        max_group_shape=tuple(device.max_work_item_sizes),
        local_bytes=device.local_mem_size,
        shares_host_memory=family == "cpu" or _shares_host_memory(device),
        compute_capability=capability,
        flops=flops,
        bandwidth=flops / unit.flops_per_byte,
        launch_seconds=unit.launch_seconds,
        busy_items=unit.items * units,
    )
