"""Which buffers of which sizes a Plan's tensors and scratch memory take on the device."""

from typing import NamedTuple

from convserve.engine.backend.plan import ArenaRef, Plan
from convserve.engine.opencl.traits import Traits
from convserve.ir.tensors import round_up


class Layout(NamedTuple):
    ports: list[ArenaRef]  # the call's inputs, then its outputs: after the scratch memory
    sizes: list[int]
    homes: dict[ArenaRef, int]  # each region's buffer; empty if all are parts of the first
    pinned_size: int


def layout_of(plan: Plan, traits: Traits, alignment: int) -> Layout:
    ports, end = [], plan.arena_bytes
    for position, tensor in enumerate((*plan.inputs, *plan.outputs)):
        nbytes = tensor.nbytes // 2 if position in plan.halved else tensor.nbytes
        ports.append(ArenaRef(round_up(end, alignment), nbytes))
        end = ports[-1].offset + nbytes
    pinned_size = 0 if traits.shares_host_memory else end - ports[0].offset
    # NVIDIA's driver (seen in 580) reads freed memory once a sub-buffer has been released.
    if traits.vendor != "nvidia":
        return Layout(ports, [end], {}, pinned_size)
    sharers = [*([port] for port in ports), *_overlapping_regions(plan)]
    homes = {region: home for home, regions in enumerate(sharers) for region in regions}
    return Layout(ports, list(map(_largest, sharers)), homes, pinned_size)


def _largest(regions: list[ArenaRef]) -> int:
    return max(1, *(region.nbytes for region in regions))


def _overlapping_regions(plan: Plan) -> list[list[ArenaRef]]:
    """Regions with a byte in common are never in use together, so they can share a buffer."""
    refs = (ref for step in plan.steps for ref in (step.writes, *step.workspace))
    regions = {ref for ref in refs if isinstance(ref, ArenaRef)}
    sets: list[list[ArenaRef]] = []
    common_end = 0
    for region in sorted(regions, key=lambda it: (it.offset + it.nbytes, it.offset)):
        if region.offset >= common_end:
            sets.append([])
            common_end = region.offset + region.nbytes
        sets[-1].append(region)
    return sorted(sets, key=_largest, reverse=True)
