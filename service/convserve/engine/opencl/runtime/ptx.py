"""Makes what NVIDIA's OpenCL compiler gives, which is PTX text, fit for CUDA's driver."""

import re
from typing import NamedTuple

from convserve.engine.opencl.runtime.faults import BuildError

# OpenCL C does not compile for sm_90a, so inline PTX that needs it is a comment that begins so.
SM_90A = "//sm_90a "
_MOST_STATIC_BYTES = 48 << 10  # of local memory; CUDA gives more only at the launch

_TARGET = re.compile(r"(?m)^\.target (sm_\d+).*")
_ENTRY = re.compile(r"(\.entry \w+\()([^)]*\))")
_LOCAL_ARRAY = re.compile(r"\.shared (\.align \d+ \.b8 [\w$]+)\[(\d+)\];")
# OpenCL's driver passes a launch's first work group in registers 0 to 2, its offset in 3 to 5.
_FIRST_GROUP = re.compile(r"%envreg[012]\b")
_OFFSET = re.compile(r"mov\.[bu]32\s+(%\w+), %envreg([345]);")
_OFFSET_PARAMETERS = "".join(f".param .u32 offset{register}, " for register in (3, 4, 5))


class Ptx(NamedTuple):
    text: bytes
    kernels: list[str]  # each takes the three offsets of a slice first
    local_bytes: int  # that a launch must ask for


def for_cuda(binary: bytes, registers: int, for_hopper: bool) -> Ptx:
    """`registers`, unless 0, caps a work item's."""
    text = binary.rstrip(b"\0").decode("latin-1")
    target = _TARGET.search(text)
    if target is None or (for_hopper and SM_90A not in text):  # that would multiply nothing
        raise BuildError("the driver's binary is not PTX with its comments")
    cap = f"\n.maxnreg {registers}" if registers else ""
    text = _ENTRY.sub(rf"\1{_OFFSET_PARAMETERS}\2{cap}", text).replace(SM_90A, "")
    text = _OFFSET.sub(r"ld.param.u32 \1, [offset\2];", _FIRST_GROUP.sub("0", text))
    if unknown := re.search(r"%envreg\d+", text):
        raise BuildError(f"the PTX reads {unknown[0]}, which only OpenCL sets")
    large = [it for it in _LOCAL_ARRAY.finditer(text) if int(it[2]) > _MOST_STATIC_BYTES]
    dynamic = ""
    if large:  # a kernel has at most one
        text, dynamic = text.replace(large[0][0], ""), f"\n.extern .shared {large[0][1]}[];"
    text = _TARGET.sub(f".target {target[1]}{'a' * for_hopper}", text)
    text = text.replace(".address_size 64", f".address_size 64{dynamic}")
    kernels = re.findall(r"\.entry (\w+)", text)
    return Ptx(text.encode("latin-1"), kernels, int(large[0][2]) if large else 0)
