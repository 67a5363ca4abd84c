"""Finding OpenCL devices, and saying why there is no GPU."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import pyopencl as cl

from convserve.engine.backend.device import DeviceInfo
from convserve.engine.backend.resource import Budget
from convserve.engine.opencl.device import OpenClDevice
from convserve.engine.opencl.diagnosis import explain_broken_drivers, explain_missing_gpu
from convserve.engine.opencl.traits import Traits, read_traits


@dataclass(frozen=True)
class Found:
    info: DeviceInfo
    traits: Traits
    handle: cl.Device = field(repr=False)

    def open(
        self,
        cache_dir: Path | None,
        budget: Budget | None = None,
        threads: int | None = None,
    ) -> OpenClDevice:
        return OpenClDevice(self.handle, self.info, self.traits, cache_dir, budget, threads)


class Discovery(NamedTuple):
    devices: tuple[Found, ...]  # real GPUs first
    notes: tuple[str, ...]


def _platforms() -> list[cl.Platform]:
    """A driver that two ICD files name is listed twice; twin cards are on one platform."""
    try:
        listed = cl.get_platforms()
    except cl.Error:  # the loader's way to say that there is no driver
        return []
    return list({(it.name, it.version): it for it in listed}.values())


def _describe(name: str, device: cl.Device, traits: Traits) -> DeviceInfo:
    features = {
        "fp16": traits.half_arithmetic,
        "subgroups": traits.subgroups,
        "tensor-cores": traits.tensor_cores,
    }
    return DeviceInfo(
        name=name,
        description=device.name.strip(),
        driver=f"{device.platform.name} {device.driver_version}".strip(),
        is_gpu=traits.vendor != "cpu",
        compute_units=traits.compute_units,
        memory_bytes=device.global_mem_size,
        shares_host_memory=traits.shares_host_memory,
        features=tuple(feature for feature, present in features.items() if present),
    )


def discover() -> Discovery:
    usable: list[tuple[cl.Device, Traits]] = []
    notes = explain_broken_drivers()
    platforms = _platforms()
    for platform in platforms:
        try:
            devices = platform.get_devices()
            usable += [
                (it, read_traits(it)) for it in devices if it.available and it.compiler_available
            ]
        except cl.Error as error:
            notes.append(f"The OpenCL driver {platform.name} could not list its devices: {error}.")
    # The loader lists drivers in the folder's order, which is not the same on a twin box.
    usable.sort(key=lambda it: (it[1].vendor == "cpu", not it[1].large, it[0].platform.name))
    found = tuple(
        Found(_describe(f"opencl:{index}", device, traits), traits, device)
        for index, (device, traits) in enumerate(usable)
    )
    if any(it.handle.platform.name == "rusticl" and not it.traits.half_arithmetic for it in found):
        notes.append("Rusticl multiplies in half precision only with RUSTICL_FEATURES=fp16.")
    if not any(it.info.is_gpu for it in found):
        notes += explain_missing_gpu([it.name for it in platforms])
    return Discovery(found, tuple(notes))
