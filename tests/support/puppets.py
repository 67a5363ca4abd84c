"""A server's core in this process, on devices that fail, hang or dawdle when told to."""

import asyncio
import functools
import threading
import time
from contextlib import asynccontextmanager
from dataclasses import replace
from unittest import mock

import convserve as cs
from convserve.engine.backend.device import Execution
from convserve.engine.cpu.device import CpuDevice
from convserve.model.options import LayerOptions
from convserve.model.pipeline import as_pipeline
from convserve.scheduling.queue.job import Terms
from convserve.server.app import Server
from convserve.server.core import Core
from convserve.server.runner import Target
from convserve.server.settings import Settings
from tests.support.filters import small_layer
from tests.support.server import PATIENCE


def on_loop(test):
    """Runs an async test."""

    @functools.wraps(test)
    def run(**fixtures):
        asyncio.run(asyncio.wait_for(test(**fixtures), 2 * PATIENCE))

    return run


async def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        await asyncio.sleep(0.002)


class Hold:
    """A hook that keeps every thread that calls it, until released."""

    def __init__(self):
        self.held = []
        self._released = threading.Event()

    def __call__(self, *_):
        self.held.append(threading.get_ident())
        assert self._released.wait(PATIENCE)

    def release(self):
        self._released.set()


class Strings:
    """Hooks that every opening of one device calls, and what it has run."""

    def __init__(self, name):
        self.name = name
        self.on_run = self.on_compile = self.on_bind = lambda *_: None
        self.quick = False  # else it reports times too long for a call to run on the event loop
        self.seconds = lambda inputs: 1e-3  # the time that it then reports
        self.plans_run = []  # as each one's input shape
        self.openings = 0

    def open(self, budget):
        self.openings += 1
        return Puppet(self, budget)


class Puppet(CpuDevice):
    """The real CPU kernels, under any name."""

    def __init__(self, strings, budget):
        super().__init__(threads=1, budget=budget)
        self.info = replace(self.info, name=strings.name, is_gpu=strings.name != "cpu")
        self.strings = strings

    def compile(self, launches):
        self.strings.on_compile()

    def open_context(self):
        return _Context(super().open_context(), self.strings)


class _Proxy:
    def __init__(self, real, strings):
        self._real, self._strings = real, strings

    def __getattr__(self, name):
        return getattr(self._real, name)


class _Context(_Proxy):
    def bind(self, plan):
        self._strings.on_bind(plan)
        return _Execution(self._real.bind(plan), self._strings)


class _Execution(_Proxy):
    run_batch = Execution.run_batch

    def run(self, inputs, outputs, timed=False):
        self._strings.on_run(inputs)
        self._strings.plans_run.append(inputs[0].shape)
        timings = self._real.run(inputs, outputs, timed)
        return timings._replace(
            compute=0.0 if self._strings.quick else self._strings.seconds(inputs)
        )


class Rig:
    def __init__(self, core, cpu):
        self.core, self.cpu = core, cpu

    async def run(self, name, inputs, *, allocate=None, **given):
        """Takes the fields of Target and Terms, and the options of a call, side by side."""
        target, terms = (
            {field: given.pop(field) for field in kind._fields if field in given}
            for kind in (Target, Terms)
        )
        asked = Target(name, **target, options=given), inputs, Terms(time.monotonic(), **terms)
        return await self.core.runner.run(*asked, None, *filter(None, [allocate]))

    async def register(self, name, layer, replace=False, **options):
        pipeline = as_pipeline(layer)
        return await self.core.catalog.register(name, pipeline, LayerOptions(**options), replace)

    def add_gpu(self, in_rotation=True, **info):
        gpu = Strings("opencl:0")
        self.core.add_device(replace(Puppet(gpu, None).info, **info), gpu.open, in_rotation)
        return gpu

    def start(self, *arguments, **options):
        return asyncio.create_task(self.run(*arguments, **options))

    def supervisor(self, name):
        return next(it for it in self.core.dispatcher.supervisors if it.name == name)

    def waiting(self, device="cpu"):
        return len(self.supervisor(device).executor.waiting())


def on_puppet_cpu(build, folder, **settings):
    """A Core or a Server, and its CPU's strings."""
    cpu, settings = Strings("cpu"), {"tune_share": 0.0} | settings
    with mock.patch("convserve.server.core.open_cpu", lambda *asked: cpu.open(asked[-1])):
        return build(
            Settings(data_dir=folder / "data", cache_dir=folder / "cache", **settings)
        ), cpu


@asynccontextmanager
async def rig(folder, **settings):
    core, cpu = on_puppet_cpu(Core, folder, **settings)
    core.store.create()
    core.dispatcher.listed.set()
    await core.dispatcher.cpu.open()
    try:
        yield Rig(core, cpu)
    finally:
        await core.close()


@asynccontextmanager
async def serving(folder, **settings):
    places = {"listen": ("127.0.0.1:0",), "metrics_listen": "127.0.0.1:0", "devices": ("cpu",)}
    server, cpu = on_puppet_cpu(Server, folder, **places, **settings)
    try:
        await server.start()
        async with cs.AsyncClient(server.addresses[0]) as client:
            await client.register("edges", small_layer(), policy="prefer-gpu")
            yield server, Rig(server.core, cpu), client
    finally:
        await server.close()
