"""Which of the box's OpenCL devices a server uses."""

import logging
import re
from collections.abc import Sequence
from functools import partial

from convserve.engine.backend.device import DeviceInfo
from convserve.engine.devices import checked_device_name
from convserve.errors import FailedPrecondition, invalid
from convserve.scheduling.devices.listing import DeviceList, list_devices, open_listed
from convserve.server.core import Core
from convserve.server.settings import Settings

log = logging.getLogger(__name__)


def check_device_names(settings: Settings) -> None:
    for name in settings.devices:
        checked_device_name(name)
    for name in settings.require_device:
        if not re.fullmatch(r"gpu|cpu|opencl(:[0-9]+)?", name):
            raise invalid("--require-device", name, "gpu, cpu, opencl or opencl:N")


async def add_opencl_devices(core: Core) -> None:
    """Raises if a device that the operator requires is missing or cannot be opened."""
    settings, dispatcher = core.settings, core.dispatcher
    named = [it for it in (*settings.devices, *settings.require_device) if it != "cpu"]
    off = DeviceList([], ["OpenCL is off, since --devices names only the CPU."])
    found = await list_devices(settings.device_timeout) if named else off
    asked = {name: _match(name, found.devices) for name in named if name != "auto"}
    for info in found.devices:
        if info in asked.values() or "auto" in named:
            in_rotation = info.is_gpu or info in asked.values()
            opener = partial(open_listed, info, core.cache_dir, settings.cpu_threads)
            core.add_device(info, opener, in_rotation)
    dispatcher.notes = found.notes
    dispatcher.listed.set()
    used = [it.name for it in dispatcher.supervisors if it.in_rotation]
    log.info("devices", extra={"in_rotation": used, "notes": found.notes})
    for name, match in asked.items():
        if name not in settings.require_device:
            if match is None:
                log.warning("device_missing", extra={"device": name})
        elif match is None:
            raise FailedPrecondition(
                " ".join([f"required device {name} is missing.", *found.notes])
            )
        else:
            await (await dispatcher.named(match.name)).open()


def _match(name: str, devices: Sequence[DeviceInfo]) -> DeviceInfo | None:
    fits = (it for it in devices if name in ("opencl", it.name) or (name == "gpu" and it.is_gpu))
    return next(fits, None)
