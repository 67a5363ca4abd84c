"""Reads the compiled NEON inner loops: none may spill, and each GEMM tile must near its FMA bound.

    python scripts/arm/inner_loops.py LIBRARY

The figures come from models, with every load a cache hit. They are not measurements.
"""

import re
import subprocess
import sys
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

# Neoverse N1 has the Cortex-A76's pipelines. LLVM's A55 starts two FMAs a cycle, the real core one.
FMAS_A_CYCLE = {"neoverse-n1": 2, "cortex-a55": 1, "cortex-a53": 1}
ISSUE_RULES = "A53's issue rules"
# Each loop, the model that it is judged by, and the least share of that core's FMA rate.
JUDGED = (
    ("gemm_tiles<5, 4>", "neoverse-n1", 0.90),
    ("convserve_half_tiles_other_8x2x4", "neoverse-n1", 0.95),
    ("convserve_float_tiles_a55", "cortex-a55", 0.85),
    ("convserve_half_tiles_a55_8x2x4", "cortex-a55", 0.85),
    ("Gemm<Sdot>::multiply", "neoverse-n1", 0.95),
    ("convserve_sdot_narrow_tile", "cortex-a55", 0.85),
    ("convserve_float_tiles_a53_bursts", "cortex-a53", 0.75),
    ("convserve_float_tiles_a53_rhythm", ISSUE_RULES, 0.74),
)
# A block with this many FMAs is the unrolled body of a loop that has branches in it.
UNROLLED = 14
# These keep arrays of vectors on the stack by design, which would look like spills.
WITH_ARRAYS = ("image_stage::antialias", "fft::add_outliers")

FUNCTION = re.compile(r"^[0-9a-f]+ <(.*)>:\n((?: .*\n)+)", re.MULTILINE)
BRANCH = re.compile(r"(?:b|b\.\w+|[ct]bn?z)\s.*?0x([0-9a-f]+) <")
CALL = re.compile(r"blr?\s")
MULTIPLY = re.compile(r"(?:fmla|fmls|fmul|sdot)\s+v")
VECTOR_LOAD = re.compile(r"ldr\s+([dq])")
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
        if "convserve::neon::" in symbol or symbol.startswith("convserve_"):
            name = re.sub(r"^void |convserve::neon::|\(anonymous namespace\)::", "", symbol)
            lines = (line.split(":", 1) for line in text.splitlines())
            yield name.partition("(")[0], {int(at, 16): rest.strip() for at, rest in lines}


def inner_loops(name: str, code: dict[int, str]) -> Iterator[Loop]:
    jumps = {at: int(it[1], 16) for at, line in code.items() if (it := BRANCH.match(line))}
    starts = sorted({min(code), *jumps.values(), *(at + 4 for at in jumps)} & code.keys())
    for start, end in pairwise([*starts, max(code) + 4]):
        block = Loop(name, [code[at] for at in range(start, end, 4)])
        if block.count(CALL):  # a slow path, which saves its registers around the call
            continue
        if block.count(MULTIPLY) >= (1 if jumps.get(end - 4) == start else UNROLLED):
            yield block


def cycles_by_issue_rules(loop: Loop) -> int:
    """On an A53, a vector load takes a cycle for each 64 bits, without a multiply, and none of
    those may come four cycles after one. Integer work and inserts ride along.
    """
    multiplying: list[bool] = []
    for _ in range(2):  # the second round starts as it would in the loop
        start = len(multiplying)
        for line in loop.body:
            if MULTIPLY.match(line):
                multiplying.append(True)
            elif load := VECTOR_LOAD.match(line):
                for _ in range(1 if load[1] == "d" else 2):
                    while multiplying[-4:-3] == [True]:
                        multiplying.append(False)
                    multiplying.append(False)
            elif line == "nop" and multiplying[-1:] == [True]:
                multiplying.append(False)
    return len(multiplying) - start


def share_of_bound(loop: Loop, model: str) -> float:
    if model == ISSUE_RULES:
        return loop.count(MULTIPLY) / cycles_by_issue_rules(loop)
    rounds = 200
    source = "\n".join(["top:", *loop.body[:-1], "b.ne top"])
    command = ["llvm-mca-19", "-mtriple=aarch64", f"-mcpu={model}", f"-iterations={rounds}"]
    report = subprocess.check_output(command, input=source, text=True)
    cycles = int(re.findall(r"Total Cycles: +(\d+)", report)[0]) / rounds
    return loop.count(MULTIPLY) / FMAS_A_CYCLE[model] / cycles


def main(library: str) -> None:
    loops = [loop for function in functions(library) for loop in inner_loops(*function)]
    faults = [
        f"{loop.function} moves {spills} vectors to or from the stack in a loop of "
        f"{loop.count(MULTIPLY)} FMAs"
        for loop in loops
        if (spills := loop.count(VECTOR_ON_STACK)) and not loop.function.startswith(WITH_ARRAYS)
    ]
    print(f"{len(loops)} inner loops multiply vectors, and {len(faults)} of them spill.")
    print(f"{'loop':34} FMAs  instructions  share of the core's FMA rate")
    for name, model, least in JUDGED:
        own = (it for it in loops if it.function == name)
        loop = max(own, key=lambda it: (it.count(MULTIPLY), -len(it.body)))
        share = share_of_bound(loop, model)
        print(f"{name:34} {loop.count(MULTIPLY):4} {len(loop.body):13} {share:5.0%} by {model}")
        if share < least:
            faults.append(f"{name} reaches {share:.0%} of the FMA bound, not {least:.0%}")
    if faults:
        sys.exit("\n".join(faults))


if __name__ == "__main__":
    main(sys.argv[1])
