"""Gives every operand and workspace of a Schedule its place."""

from collections.abc import Sequence
from typing import NamedTuple

from convserve.engine.assemble.arena import Arena
from convserve.engine.assemble.schedule import Place, Schedule, Work
from convserve.engine.backend.plan import ArenaRef, Buffers, OutputRef, Ref


class Layout(NamedTuple):
    buffers: list[Buffers]  # for each step
    arena_bytes: int


def lay_out(schedule: Schedule, workspaces: Sequence[Sequence[int]], alignment: int) -> Layout:
    """`workspaces` has the bytes of each step's scratch buffers."""
    arena, refs = Arena(alignment), dict(schedule.given)
    buffers: list[Buffers] = []
    last_use = {
        place.storage: position
        for position, work in enumerate(schedule.work)
        for place in (*work.reads, work.writes)
    }

    def ref(place: Place) -> Ref:
        whole = refs[place.storage]
        if not place.offset:
            return whole
        assert isinstance(whole, ArenaRef)
        return ArenaRef(whole.offset + place.offset, whole.nbytes - place.offset)

    for position, (work, sizes) in enumerate(zip(schedule.work, workspaces, strict=True)):
        used = dict.fromkeys(it.storage for it in (*work.reads, work.writes))
        if work.writes.storage not in refs:
            for spent in _overwritable(work):
                if last_use[spent] == position and spent not in schedule.given:
                    refs[work.writes.storage] = refs[spent]
                    del used[spent]
                    break
            else:
                refs[work.writes.storage] = arena.take(schedule.sizes[work.writes.storage])
        writes = ref(work.writes)
        assert isinstance(writes, OutputRef | ArenaRef)
        workspace = tuple(map(arena.take, sizes))
        buffers.append((tuple(map(ref, work.reads)), writes, workspace))
        for dead in (*workspace, *(refs[it] for it in used if last_use[it] == position)):
            if isinstance(dead, ArenaRef):
                arena.free(dead)
    return Layout(buffers, arena.nbytes)


def _overwritable(work: Work) -> list[int]:
    """The storage that a step reads only just where it writes, and so may write over."""
    problem = work.task.problem
    if not work.choice.candidate.algorithm.works_in_place or problem.dst.pitch:
        return []
    reads = zip(work.reads, problem.reads, strict=True)
    unlike = {place.storage for place, tensor in reads if tensor != problem.writes}
    return [place.storage for place in work.reads if place.storage not in unlike]
