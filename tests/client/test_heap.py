import subprocess
import sys

import pytest

# Whether a block of 2 MB is a mapping of its own, as it is under glibc's first thresholds.
# One block of the heap may begin where a mapped one would, but three in a row cannot.
PROBE = """
import ctypes, sys, numpy as np, convserve as cs
libc = ctypes.CDLL(None)
libc.malloc.restype = ctypes.c_void_p
def mapped():
    return all([libc.malloc(2_000_000) % 4096 == 16 for _ in range(10)][-3:])
client = cs.Client(sys.argv[1], keep_freed_memory=sys.argv[2] == "True")
for side in (8, 256):
    client.run("identity", np.zeros((1, 1, side, side), np.float32))
    print(mapped())
"""


@pytest.mark.parametrize("keep", [True, False])
def test_only_large_calls_change_the_allocator_and_only_if_allowed(server, keep):
    command = sys.executable, "-c", PROBE, server.address, str(keep)
    assert subprocess.check_output(command, text=True).split() == ["True", str(not keep)]
