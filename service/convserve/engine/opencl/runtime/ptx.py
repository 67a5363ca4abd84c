"""Hopper's own instructions, which NVIDIA's OpenCL C does not compile for.

That driver's program binary is PTX text, and it assembles whatever target the text names.
"""

import re

from convserve.errors import DeviceFault

SM_90A = "//sm_90a "  # begins each line of inline PTX that needs that target
# Shows whether a driver does so, and whether it then allows all of a compute unit's local memory.
PROBE = f"""
kernel void probe(global int* values) {{
  local int held[48 << 10];
  held[values[0]] = values[1];
  __asm__ volatile("{SM_90A}wgmma.fence.sync.aligned;\\n" ::: "memory");
  values[2] = held[values[3]];
}}
"""


def for_sm_90a(binary: bytes) -> bytes:
    retargeted, targets = re.subn(rb"(?m)^\.target sm_90\b", b".target sm_90a", binary)
    if not targets or SM_90A.encode() not in binary:  # it would run, and multiply nothing
        raise DeviceFault("the driver's binary is not PTX for sm_90 with its comments.")
    return retargeted.replace(SM_90A.encode(), b"")
