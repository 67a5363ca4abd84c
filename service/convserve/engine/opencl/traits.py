"""What algorithms may know of a device: its extensions, its limits and a rough speed."""

import math
import re
from dataclasses import dataclass
from typing import Literal

import pyopencl as cl

from convserve.engine.backend.cost_table import load_costs
from convserve.engine.opencl.costs import Costs

Vendor = Literal["mali", "adreno", "intel", "nvidia", "amd", "cpu", "other"]
# The vendors whose discrete cards, and whose other devices, have their own section of costs.toml.
_CARD_FAMILIES = {"nvidia": "nvidia", "intel": "arc"}
_SMALL_FAMILIES = ("mali", "adreno", "intel", "cpu")


@dataclass(frozen=True, kw_only=True)
class Traits:
    vendor: Vendor  # "cpu" for every runtime that is not a GPU
    extensions: frozenset[str]
    compute_units: int
    megahertz: int
    max_group_size: int
    max_group_shape: tuple[int, ...]
    local_bytes: int
    shares_host_memory: bool
    compute_capability: tuple[int, int]  # NVIDIA's; (0, 0) elsewhere
    job_limit: float = math.inf  # seconds after which Linux kills a job, and no error need follow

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
    def is_hopper(self) -> bool:
        return self.compute_capability == (9, 0)

    @property
    def has_cuda(self) -> bool:
        """Whether it is an NVIDIA card that CUDA's driver can be asked for by its UUID."""
        needed = {"cl_nv_device_attribute_query", "cl_khr_device_uuid"}
        return self.vendor == "nvidia" and self.large and needed <= self.extensions

    @property
    def large(self) -> bool:
        """A discrete card."""
        return self.vendor != "cpu" and not self.shares_host_memory

    def fits(self, local: tuple[int, ...]) -> bool:
        """Whether the device takes a work group of this shape."""
        size = 1
        for count, limit in zip(local, self.max_group_shape, strict=False):
            size *= count
            if count > limit:
                return False
        return size <= self.max_group_size


class Target:
    """The device as an algorithm sees it."""

    def __init__(self, traits: Traits) -> None:
        self.traits = traits
        if traits.large:
            self.family = _CARD_FAMILIES.get(traits.vendor, "discrete")
        else:
            self.family = traits.vendor if traits.vendor in _SMALL_FAMILIES else "integrated"
        self.costs = load_costs(Costs, self.family)
        self.warpgroups = traits.is_hopper  # whether kernels may use wgmma

    @property
    def flops(self) -> float:
        """The fp32 peak."""
        return 2e6 * self.costs.lanes * self.traits.compute_units * self.traits.megahertz

    @property
    def bandwidth(self) -> float:
        """In bytes a second."""
        return self.flops / self.costs.flops_per_byte

    def seconds(self, operations: float, moved_bytes: float, items: float = math.inf) -> float:
        """One launch by the roofline model, slower if its work items cannot fill the device."""
        costs = self.costs
        filled = min(1.0, items / (costs.busy_items * self.traits.compute_units))
        shorter, longer = sorted((operations / self.flops, moved_bytes / self.bandwidth))
        return costs.launch_seconds + (longer + costs.unhidden_share * shorter) / filled


_NAMES: dict[str, Vendor] = {
    "mali": "mali",
    "adreno": "adreno",
    "qualcomm": "adreno",
    "intel": "intel",
    "nvidia": "nvidia",
    "advanced micro devices": "amd",
    "radeon": "amd",
}
_TYPICAL_MEGAHERTZ = 800


def _vendor(device: cl.Device) -> Vendor:
    # Oclgrind claims every type at once.
    if device.type & cl.device_type.CPU or not device.type & cl.device_type.GPU:
        return "cpu"
    text = f"{device.vendor} {device.name}".lower()
    return next((vendor for word, vendor in _NAMES.items() if word in text), "other")


def _shares_host_memory(device: cl.Device) -> bool:
    try:
        return bool(device.host_unified_memory)
    except cl.Error:  # deprecated since OpenCL 2.0
        return False


def _job_limit(name: str) -> float:
    """JOB_TIMEOUT_MS of the kernel's driver. Mesa adds "(Panfrost)" to a Mali's name under both."""
    if "panfrost" not in name.lower():
        return math.inf
    # Panthor drives the GPUs from the G310 on, whose names have three digits or begin "G1-".
    return 5.0 if re.search(r"G(\d{3}|1-)", name) else 0.5


def read_traits(device: cl.Device) -> Traits:
    vendor, extensions = _vendor(device), frozenset(device.extensions.split())
    megahertz = device.max_clock_frequency  # Adreno reports 1, and Rusticl 0
    capability = (0, 0)
    if "cl_nv_device_attribute_query" in extensions:
        capability = device.compute_capability_major_nv, device.compute_capability_minor_nv
    return Traits(
        vendor=vendor,
        extensions=extensions,
        compute_units=device.max_compute_units,
        megahertz=megahertz if megahertz > 100 else _TYPICAL_MEGAHERTZ,
        max_group_size=device.max_work_group_size,
        max_group_shape=tuple(device.max_work_item_sizes),
        local_bytes=device.local_mem_size,
        shares_host_memory=vendor == "cpu" or _shares_host_memory(device),
        compute_capability=capability,
        job_limit=_job_limit(device.name),
    )
