"""Hopper's own instructions, which NVIDIA's OpenCL C does not compile for.

That driver's program binary is PTX text, and it assembles whatever target the text names.
"""

import re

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
    retargeted = re.sub(rb"(?m)^\.target sm_90\b", b".target sm_90a", binary)
    return retargeted.replace(SM_90A.encode(), b"")
