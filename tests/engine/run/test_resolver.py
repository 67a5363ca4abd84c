from unittest import mock

import numpy as np

from convserve.engine.lower.lowering import lower
from convserve.engine.run import resolver
from convserve.engine.run.call import Call
from convserve.engine.run.handle import Handle, Lease
from convserve.engine.run.resolver import Repeat, Resolver
from convserve.model.pipeline import as_pipeline
from tests.support.filters import small_input, small_layer

PIPELINE = as_pipeline(small_layer())


def lease(handles, owner, x, repeat=None):
    found = handles.resolve(owner, PIPELINE, x, {}, None, repeat)
    if isinstance(found, Call):
        graph = lower(PIPELINE, found.signature, "fp32")
        handle = Handle(
            owner=owner, pipeline=PIPELINE, signature=found.signature, algorithm=None, graph=graph
        )
        return Lease(handles.add(handle), found)
    return found


def kept(handles):
    return [(it.owner, it.signature.inputs[0].shape[-1]) for it in handles.entries()]


def test_a_repeated_call_is_checked_once_for_each_owner_and_keeps_its_own_array():
    handles, repeat = Resolver(4), Repeat("again", note="note")
    for owner in ("old", "new"):
        first = [lease(handles, owner, small_input(), repeat) for _ in range(2)][-1]
        with mock.patch.object(resolver, "make_call") as checked:
            again = lease(handles, owner, x := small_input(1), repeat)
        assert not checked.called and handles.recall("again") == "note"
        assert again.handle is first.handle and again.handle.owner == owner
        assert again.call.arrays[0] is x
    flipped = lease(handles, "new", x[..., ::-1], repeat).call.arrays[0]
    assert flipped.flags.c_contiguous and np.array_equal(flipped, x[..., ::-1])
    handles.forget("new")
    assert handles.recall("again") is None


def test_one_owners_flood_of_shapes_evicts_only_its_own():
    handles = Resolver(4)
    lease(handles, "quiet", small_input(size=3))
    for size in (4, 5, 6, 4, 7, 8):
        lease(handles, "busy", small_input(size=size))
    assert kept(handles) == [("busy", 8), ("busy", 7), ("busy", 4), ("quiet", 3)]
    assert handles.evictions == 2


def test_memory_is_reclaimed_from_the_coldest_handle_without_a_lease():
    handles = Resolver(4)
    with lease(handles, "a", small_input(size=3)):
        for size in (4, 5):
            with lease(handles, "a", small_input(size=size)):
                pass
        assert handles.evict(lambda _: True) and kept(handles) == [("a", 5), ("a", 3)]
        assert handles.evict(lambda _: True) and not handles.evict(lambda _: True)
    assert handles.evict(lambda _: True)
