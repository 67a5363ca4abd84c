"""Where a call's outputs are put."""

import numpy as np

from convserve.engine.run.outputs import tensors_of
from convserve.server.rpc.call_memory import CallMemory
from convserve.server.rpc.region import Region
from convserve.server.rpc.shared_memory import SharedMemory
from convserve.server.settings import Settings
from convserve.wire.calls import Span


def test_a_call_that_is_planned_again_gets_the_same_span():
    shared, outputs = SharedMemory(Settings()), tensors_of({"y": np.empty(16, np.float32)})
    shared._regions["id"] = Region(memoryview(bytearray(64)), 1)
    memory = CallMemory(shared, {"": Span("id", 0, 64)})
    (first,), (second,) = memory.allocate(outputs), memory.allocate(outputs)
    assert np.shares_memory(first, second)
