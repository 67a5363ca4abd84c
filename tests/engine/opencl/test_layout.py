"""Where sub-buffers cannot be used, regions share whole buffers."""

import random
from itertools import combinations
from types import SimpleNamespace

import pytest

from convserve.engine.assemble.arena import Arena
from convserve.engine.opencl.runtime.layout import layout_of
from convserve.ir.tensors import Tensor

NVIDIA = SimpleNamespace(vendor="nvidia", shares_host_memory=False)


@pytest.mark.parametrize("seed", range(10))
def test_regions_in_use_together_get_different_buffers(seed):
    pick, arena, live, moments = random.Random(seed), Arena(64), [], []
    for _ in range(60):
        live.append(arena.take(pick.choice([4, 100, 640, 5000])))
        moments.append(list(live))
        while len(live) > pick.randint(1, 4):
            arena.free(live.pop(pick.randrange(len(live))))
    steps = [SimpleNamespace(writes=moment[-1], workspace=()) for moment in moments]
    ends = {"inputs": [Tensor((8,))], "outputs": [Tensor((8,))], "halved": ()}
    layout = layout_of(SimpleNamespace(steps=steps, arena_bytes=arena.nbytes, **ends), NVIDIA, 64)
    for moment in moments:
        for a, b in combinations([*moment, *layout.ports], 2):
            assert layout.homes[a] != layout.homes[b]
    assert all(region.nbytes <= layout.sizes[home] for region, home in layout.homes.items())
    assert sum(layout.sizes) < 3 * arena.nbytes
