"""Lists the OpenCL devices from a child process.

Looking loads every installed driver, 60 MB for PoCL alone, and a broken one may crash or hang.
A server that uses no OpenCL device should bear none of that.
"""

import asyncio
import json
import os
import sys
from dataclasses import asdict
from pathlib import Path
from subprocess import PIPE, Popen, TimeoutExpired
from typing import NamedTuple

from convserve.engine.backend.device import Device, DeviceInfo
from convserve.engine.backend.resource import Budget
from convserve.errors import DeviceFault, shown


class DeviceList(NamedTuple):
    devices: list[DeviceInfo]  # real GPUs first
    notes: list[str]


async def list_devices(timeout: float) -> DeviceList:
    command = sys.executable, "-P", "-m", __name__
    try:
        child = Popen(command, stdout=PIPE, stderr=PIPE)  # the loop's own way would fork gRPC
    except OSError as error:
        return DeviceList([], [f"No process could be started to list OpenCL devices: {error}."])
    try:
        output, complaints = await asyncio.to_thread(child.communicate, timeout=timeout)
    except TimeoutExpired:
        return DeviceList([], [f"An OpenCL driver did not list its devices within {timeout:g} s."])
    finally:
        child.kill()
    if child.returncode:
        said = shown(complaints.decode(errors="replace").strip().rpartition("\n")[2])
        return DeviceList(
            [], [f"Listing OpenCL devices ended with status {child.returncode}: {said}."]
        )
    devices, notes = json.loads(output)
    infos = [DeviceInfo(**{**it, "features": tuple(it["features"])}) for it in devices]
    return DeviceList(infos, notes)


def open_listed(info: DeviceInfo, cache_dir: Path, threads: int | None, budget: Budget) -> Device:
    from convserve.engine.opencl.discovery import discover

    for entry in discover().devices:
        if (entry.info.name, entry.info.description) == (info.name, info.description):
            return entry.open(cache_dir, budget, threads)
    raise DeviceFault(f"the driver no longer lists {info.description}.")


def _report() -> None:
    from convserve.engine.opencl.discovery import discover

    with open(os.dup(1), "w") as report:
        os.dup2(2, 1)  # drivers print, too
        found = discover()
        json.dump([[asdict(entry.info) for entry in found.devices], list(found.notes)], report)


if __name__ == "__main__":
    _report()
