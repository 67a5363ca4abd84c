"""Metrics of the process and its box: the build, memory, disks, certificates and connections."""

import platform
import shutil
from collections.abc import Iterator
from contextlib import suppress

import grpc
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from convserve.server.core import Core
from convserve.server.observe.families import gauge
from convserve.server.process_memory import peak_bytes
from convserve.server.rpc.calls import package_version
from convserve.server.rpc.gate import Gate
from convserve.server.rpc.shared_memory import SharedMemory
from convserve.server.security.access import Access


class ProcessExposition(Collector):
    def __init__(self, core: Core, gate: Gate, memory: SharedMemory, access: Access) -> None:
        self._core, self._gate, self._memory, self._access = core, gate, memory, access
        isa = core.dispatcher.cpu.info.driver
        self._build = package_version(), isa, platform.python_version(), grpc.__version__

    def collect(self) -> Iterator[Metric]:
        core, gate, memory = self._core, self._gate, self._memory
        yield gauge("build_info", "1 for this build.", "version isa python grpc", {self._build: 1})
        for name, help, value in (
            ("memory_limit_bytes", "The cgroup's limit, or RAM.", core.memory_limit.nbytes),
            ("memory_peak_bytes", "The most that has been resident.", peak_bytes()),
            ("unsent_bytes", "Streams' frames, and results not yet read.", gate.outbox.nbytes),
            ("open_streams", "Streaming RPCs.", gate.open_streams),
            ("shared_memory_regions", "Regions attached.", len(memory)),
            ("shared_memory_bytes", "Those regions together.", memory.nbytes),
        ):
            yield gauge(name, help, "", {(): value})
        free = {}
        for name, folder in (("data", core.store.folder), ("cache", core.cache_dir)):
            with suppress(OSError):
                there = next(it for it in (folder, *folder.absolute().parents) if it.exists())
                free[name] = shutil.disk_usage(there).free
        yield gauge("disk_free_bytes", "On the folder's file system.", "folder", free)
        yield gauge(
            "certificate_expiry_timestamp_seconds",
            "When the first certificate in the file expires.",
            "file",
            self._access.expiries(),
        )
