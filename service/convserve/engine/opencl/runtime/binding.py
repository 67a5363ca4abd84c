"""A Plan's kernel objects, with their arguments set for one arena."""

import math
from collections.abc import Iterator
from typing import cast

from convserve.engine.backend.plan import ArenaRef, ConstantRef, InputRef, Plan, Step
from convserve.engine.opencl import _replay
from convserve.engine.opencl.runtime.api import Handle, Kernel
from convserve.engine.opencl.runtime.arena import Arena
from convserve.engine.opencl.runtime.driver import DriverDevice
from convserve.engine.opencl.runtime.launch import Launch, Slot
from convserve.engine.opencl.runtime.layout import Layout
from convserve.engine.opencl.runtime.overflow import OverflowFlag
from convserve.engine.opencl.runtime.slices import slices
from convserve.engine.opencl.traits import Traits
from convserve.errors import ResourceExhausted
from convserve.ir.tensors import round_up

_LARGEST_INT = 2**31 - 1
# Below this, copying an array is quicker than making a buffer of it.
_SMALLEST_BORROWED = 64 << 10
_CACHE_LINE = 64


def check_indices(plan: Plan) -> None:
    """Kernels index with 32 bits, which is much the faster on a GPU."""
    for step in plan.steps:
        counts = [math.prod(it.stored_shape) for it in (*step.problem.reads, step.problem.writes)]
        counts += [ref.nbytes // 2 for ref in step.workspace]
        counts += [
            abs(it) for launch in step.launches for it in launch.arguments if type(it) is int
        ]
        if max(counts) > _LARGEST_INT:
            raise ResourceExhausted(
                f"node {step.node} needs an index of {max(counts)}; OpenCL kernels take at most "
                f"{_LARGEST_INT}. Use a smaller batch, or the CPU."
            )


def _borrow_alignment(traits: Traits, nbytes: int) -> int:
    """How a caller's array must be aligned for the device to use it in place; 0 if it cannot."""
    if nbytes < _SMALLEST_BORROWED or not traits.shares_host_memory:
        return 0
    if traits.vendor == "cpu":
        return 16
    # These two take whole cache lines in place. Other drivers would copy anyway.
    able = traits.imports_host_memory or traits.vendor == "intel"
    return _CACHE_LINE if able and nbytes % _CACHE_LINE == 0 else 0


class Binding:
    """Keeps alive every handle that `replay` was given."""

    def __init__(
        self, device: DriverDevice, plan: Plan, layout: Layout, arena: Arena, overflow: OverflowFlag
    ) -> None:
        self._overflow = overflow
        self._device, self._plan, self._arena = device, plan, arena
        self._ports = layout.ports
        self._regions: dict[ArenaRef, Handle] = {
            ref: arena.buffers[at] for ref, at in layout.homes.items()
        }
        self._kernels: list[Kernel] = []
        # By the identity of a port's buffer: the kernels that take it, and as which argument.
        self._uses: dict[int, list[tuple[int, int]]] = {
            id(self._region(it)): [] for it in self._ports
        }
        self._slice_seconds = device.slice_seconds
        launches = [launch for step in plan.steps for launch in self._bind_step(step)]
        self.replay = _replay.Replay(
            device.api.native,
            device.traits.vendor in ("nvidia", "intel"),  # their drivers spin while they wait
            device.copy_threads,
            self._slice_seconds,
            device.traits.job_limit,
            launches,
            [self._port(region, at in plan.halved) for at, region in enumerate(self._ports)],
            len(plan.inputs),
            overflow.native if plan.in_fp32 else None,
        )

    def _port(self, region: ArenaRef, halved: bool) -> _replay.Port:
        pinned = self._arena.pinned_address
        return _replay.Port(
            self._region(region).int_ptr,
            region.nbytes,
            halved,
            pinned and pinned + region.offset - self._ports[0].offset,
            _borrow_alignment(self._device.traits, region.nbytes),
            self._device.import_function,
            self._uses[id(self._region(region))],
        )

    def _bind_step(self, step: Step) -> Iterator[_replay.Launch]:
        candidate = step.candidate
        seconds = candidate.algorithm.cost(step.problem, candidate.variant, self._device)
        operations = sum(it.operations for it in step.launches) or 1
        for launch in step.launches:
            # The model prices whole steps, and a launch with little arithmetic can be the slow one.
            share = max(launch.operations / operations, 1 / len(step.launches))
            yield from self._sliced(self._kernel(step, launch), launch, share * seconds)

    def _sliced(self, kernel: Kernel, launch: Launch, seconds: float) -> list[_replay.Launch]:
        local = self._local_size(kernel, launch)
        grid = [round_up(*pair) for pair in zip((*launch.grid, 1, 1), local, strict=False)]
        most = max(1, math.prod(grid) // self._device.fewest_slice_items)
        wanted = min(most, int(seconds / self._slice_seconds) + 1)
        name, position = f"launching {launch.kernel}", len(self._kernels) - 1
        return [
            _replay.Launch(
                kernel.handle.int_ptr,
                name,
                offset,
                size,
                local,
                share * seconds,
                position,
                kernel.arguments,
                kernel.local_bytes,
            )
            for offset, size, share in slices(grid, local, wanted, self._device.api.most_groups)
        ]

    def _kernel(self, step: Step, launch: Launch) -> Kernel:
        values = [self._buffer(step, it) if isinstance(it, Slot) else it for it in launch.arguments]
        program = self._device.programs.program(launch)
        kernel = self._device.api.kernel(program, launch, values, self._overflow.buffer)
        self._kernels.append(kernel)
        for position, value in enumerate(values):
            if id(value) in self._uses:
                self._uses[id(value)].append((kernel.handle.int_ptr, position))
        return kernel

    def _local_size(self, kernel: Kernel, launch: Launch) -> list[int]:
        device = self._device
        local = [*(launch.local or (device.group_items(math.prod(launch.grid)),)), 1, 1][:3]
        if kernel.most_items is None:
            return local
        local = list(map(min, local, device.traits.max_group_shape))
        while math.prod(local) > kernel.most_items:
            local[local.index(max(local))] //= 2
        return local

    def _buffer(self, step: Step, slot: Slot) -> Handle:
        if slot.kind == "packed":
            assert step.resource is not None
            return cast(Handle, step.resource.buffers[slot.position])
        refs = {"read": step.reads, "write": (step.writes,), "scratch": step.workspace}
        ref = refs[slot.kind][slot.position]
        if isinstance(ref, ConstantRef):
            return cast(Handle, ref.resource.buffers[0])
        if not isinstance(ref, ArenaRef):
            first = 0 if isinstance(ref, InputRef) else len(self._plan.inputs)
            ref = self._ports[first + ref.position]
        return self._region(ref)

    def _region(self, ref: ArenaRef) -> Handle:
        if ref not in self._regions:
            self._regions[ref] = self._arena.region(ref)
        return self._regions[ref]
