"""Gives every buffer that a CPU kernel sees exact bounds under AddressSanitizer.

Left alone, the sanitiser would see a whole arena as one block, and NumPy's arrays with the slack
that aligns them. Python imports this file at start-up, so servers that tests start get it too.
"""

import ctypes
from collections.abc import Sequence
from dataclasses import replace

from convserve.checks import Array
from convserve.engine.backend.device import Timings
from convserve.engine.backend.plan import ArenaRef, Plan, Ref, Step
from convserve.engine.backend.resource import Unlimited
from convserve.engine.cpu.device import CpuDevice
from convserve.engine.cpu.runtime.execution import CpuContext, CpuExecution, allocate
from convserve.engine.cpu.runtime.launch import CACHE_LINE
from convserve.ir.tensors import round_up

GAP = 4096


def exact_copy(array: Array) -> Array:
    copy = allocate(array.nbytes).view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


class SpacedArena:
    """Moves a Plan's buffers apart, with each launch's scratch for each thread on its own."""

    def __init__(self, plan: Plan) -> None:
        self.nbytes = GAP
        self.usable: list[ArenaRef] = []
        # A tensor that lies among another's channels ends where that one does, and moves with it.
        refs = (it for step in plan.steps for it in (*step.reads, step.writes, *step.workspace))
        by_size = sorted((it for it in refs if isinstance(it, ArenaRef)), key=lambda it: it.nbytes)
        self._hosts = {it.offset + it.nbytes: it for it in by_size}
        self._moved: dict[ArenaRef, ArenaRef] = {}
        steps = tuple(part for step in plan.steps for part in self._split(step))
        self.plan = replace(plan, steps=steps, arena_bytes=self.nbytes)

    def _take(self, nbytes: int) -> ArenaRef:
        self.usable.append(ArenaRef(self.nbytes, nbytes))
        self.nbytes += round_up(nbytes + GAP, CACHE_LINE)
        return self.usable[-1]

    def _move(self, ref: Ref) -> Ref:
        if not isinstance(ref, ArenaRef):
            return ref
        host = self._hosts[ref.offset + ref.nbytes]
        if host not in self._moved:
            self._moved[host] = self._take(host.nbytes)
        return ref._replace(offset=self._moved[host].offset + ref.offset - host.offset)

    def _split(self, step: Step) -> list[Step]:
        stride = max(launch.scratch for launch in step.launches)
        shared = tuple(map(self._move, step.workspace[:-1] if stride else step.workspace))
        threads = step.workspace[-1].nbytes // stride if stride else 0
        moved = step._replace(
            reads=tuple(map(self._move, step.reads)), writes=self._move(step.writes)
        )
        parts = []
        for launch in step.launches:
            scratch = [self._take(launch.scratch) for _ in range(threads)]
            spaced = launch._replace(scratch=launch.scratch + GAP) if scratch else launch
            parts.append(moved._replace(launches=(spaced,), workspace=(*shared, *scratch[:1])))
        return parts


class GuardedExecution(CpuExecution):
    def __init__(self, plan: Plan, worker: CpuContext) -> None:
        spaced = SpacedArena(plan)
        own_worker = CpuContext(worker.pool, Unlimited())
        address = own_worker.arena(spaced.nbytes).ctypes.data
        own_worker.poison()
        _mark("__asan_poison_memory_region", address, spaced.nbytes)
        for buffer in spaced.usable:
            _mark("__asan_unpoison_memory_region", address + buffer.offset, buffer.nbytes)
        super().__init__(plan, worker)
        self._spaced = CpuExecution(spaced.plan, own_worker)
        self._copies: tuple[list[Array], list[Array]] = [], []

    def run(
        self, inputs: Sequence[Array], outputs: Sequence[Array], timed: bool = False
    ) -> Timings:
        self._copies = list(map(exact_copy, inputs)), list(map(exact_copy, outputs))
        timings = self._spaced.run(*self._copies, timed)
        for output, copy in zip(outputs, self._copies[1], strict=True):
            output[...] = copy
        return timings

    def replay(self, count: int) -> float:
        return self._spaced.replay(count)


def _mark(function: str, address: int, nbytes: int) -> None:
    ctypes.CDLL(None)[function](ctypes.c_void_p(address), ctypes.c_size_t(nbytes))


def _bind(worker: CpuContext, plan: Plan) -> GuardedExecution:
    worker.arena(plan.arena_bytes)  # charges the budget, as the real one does
    return GuardedExecution(plan, worker)


CpuContext.bind = _bind
CpuDevice.upload = lambda _, array: exact_copy(array)
