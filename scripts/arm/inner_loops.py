"""Reads the compiled NEON inner loops: none may spill, and the GEMM tile must near the FMA bound.

    python scripts/arm/inner_loops.py LIBRARY

The figures come from llvm-mca's models, with every load a cache hit. They are not measurements.
"""

import re
import subprocess
import sys
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

# Neoverse N1 has the Cortex-A76's pipelines.
OUT_OF_ORDER, IN_ORDER = "neoverse-n1", "cortex-a55"
FMAS_A_CYCLE = 2  # in both models
LEAST_SHARE = 0.90
GEMM_TILE = "gemm_tiles<5, 4>"
MODELLED = (GEMM_TILE, "gemm_tiles<4, 4>", "half_tile")
# A block with this many FMAs is the unrolled body of a loop that has branches in it.
UNROLLED = 14
# These keep arrays of vectors on the stack by design, which would look like spills.
WITH_ARRAYS = ("image_stage::antialias",)

FUNCTION = re.compile(r"^[0-9a-f]+ <(.*)>:\n((?: .*\n)+)", re.MULTILINE)
BRANCH = re.compile(r"(?:b|b\.\w+|[ct]bn?z)\s.*?0x([0-9a-f]+) <")
MULTIPLY = re.compile(r"f(?:mla|mls|mul)\s+v")
VECTOR_ON_STACK = re.compile(r"(?:ld|st)\w*\s+[{ ]*[qv]\d.*\[sp")


class Loop(NamedTuple):
    function: str
    body: list[str]

    def count(self, pattern: re.Pattern[str]) -> int:
        return sum(bool(pattern.match(line)) for line in self.body)


def functions(library: str) -> Iterator[tuple[str, dict[int, str]]]:
    """Those of the NEON build, with their instructions by address."""
    dump = ["llvm-objdump-19", "--disassemble", "--demangle", "--no-show-raw-insn", library]
    for symbol, text in FUNCTION.findall(subprocess.check_output(dump, text=True)):
        if "convserve::neon::" in symbol:
            name = re.sub(r"^void |convserve::neon::|\(anonymous namespace\)::", "", symbol)
            lines = (line.split(":", 1) for line in text.splitlines())
            yield name.partition("(")[0], {int(at, 16): rest.strip() for at, rest in lines}


def inner_loops(name: str, code: dict[int, str]) -> Iterator[Loop]:
    jumps = {at: int(it[1], 16) for at, line in code.items() if (it := BRANCH.match(line))}
    starts = sorted({min(code), *jumps.values(), *(at + 4 for at in jumps)} & code.keys())
    for start, end in pairwise([*starts, max(code) + 4]):
        block = Loop(name, [code[at] for at in range(start, end, 4)])
        if block.count(MULTIPLY) >= (1 if jumps.get(end - 4) == start else UNROLLED):
            yield block


def share_of_bound(loop: Loop, model: str) -> float:
    rounds = 200
    source = "\n".join(["top:", *loop.body[:-1], "b.ne top"])
    command = ["llvm-mca-19", "-mtriple=aarch64", f"-mcpu={model}", f"-iterations={rounds}"]
    report = subprocess.check_output(command, input=source, text=True)
    cycles = int(re.findall(r"Total Cycles: +(\d+)", report)[0]) / rounds
    return loop.count(MULTIPLY) / FMAS_A_CYCLE / cycles


def main(library: str) -> None:
    loops = [loop for function in functions(library) for loop in inner_loops(*function)]
    faults = [
        f"{loop.function} moves {spills} vectors to or from the stack in a loop of "
        f"{loop.count(MULTIPLY)} FMAs"
        for loop in loops
        if (spills := loop.count(VECTOR_ON_STACK)) and not loop.function.startswith(WITH_ARRAYS)
    ]
    print(f"{len(loops)} inner loops multiply vectors, and {len(faults)} of them spill.")
    print(f"{'modelled share of the FMA bound':32} FMAs  instructions  {OUT_OF_ORDER}  {IN_ORDER}")
    for name in MODELLED:
        loop = max((it for it in loops if it.function == name), key=lambda it: it.count(MULTIPLY))
        big, little = share_of_bound(loop, OUT_OF_ORDER), share_of_bound(loop, IN_ORDER)
        print(f"{name:32} {loop.count(MULTIPLY):4} {len(loop.body):13} {big:12.0%} {little:11.0%}")
        if name == GEMM_TILE and big < LEAST_SHARE:
            faults.append(f"{name} reaches {big:.0%} of the FMA bound, not {LEAST_SHARE:.0%}")
    if faults:
        sys.exit("\n".join(faults))


if __name__ == "__main__":
    main(sys.argv[1])
