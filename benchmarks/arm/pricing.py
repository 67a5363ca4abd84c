"""What blocks of aarch64 code cost in llvm-mca's models.

Every load hits the cache, and branches are free. A loop costs the cycles that it takes when
repeated. So does every block on an in-order core. On an out-of-order core a block that is no loop
overlaps its neighbours, and costs only its busiest unit's time.
"""

import re
import subprocess
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

# LLVM has no model of the Cortex-A76, but Neoverse N1 has the same pipelines.
MODELS = {"cortex-a76": "neoverse-n1"}
IN_ORDER = ("cortex-a53", "cortex-a55")
_ROUNDS = 30
_PRICED_SHARE = 0.995  # of the instructions run; the rest are taken to cost what those do
_UNPRICED = re.compile(
    r"(b(\.\w+)?|bl|blr|br|ret|[ct]bn?z|bti|hint|\w*(aut|pac)\w*|svc|mrs|msr|dmb|isb)\b"
)


class Block(NamedTuple):
    runs: int
    code: str  # its bytes in hexadecimal
    library: str  # empty outside the engines
    address: int  # in the library

    @property
    def instructions(self) -> int:
        return self.runs * len(self.code) // 8


def _run(command: Sequence[str], text: str) -> str:
    return subprocess.run(command, input=text, capture_output=True, text=True, check=True).stdout


class Prices:
    def __init__(self, core: str) -> None:
        self._core = core
        self._cycles: dict[str, float] = {}
        self.listings: dict[str, list[str]] = {}

    def of(self, blocks: Sequence[Block]) -> dict[Block, float]:
        """The cycles of the blocks that matter. They add up to those of all."""
        by_code: Counter[str] = Counter()
        for block in blocks:
            by_code[block.code] += block.instructions
        total, covered, hot = by_code.total(), 0, set()
        for code, instructions in by_code.most_common():
            if covered < _PRICED_SHARE * total:
                covered += instructions
                hot.add(code)
        if fresh := list(hot - self._cycles.keys()):
            self._price(fresh)
        scale = total / covered
        return {it: it.runs * self._cycles[it.code] * scale for it in blocks if it.code in hot}

    def learn(self, calls: Sequence[Sequence[Block]]) -> None:
        """Prices many calls' blocks with one run of LLVM."""
        self._price(list({it.code for blocks in calls for it in blocks}))

    def _price(self, codes: Sequence[str]) -> None:
        data = " ".join(map(hex, bytes.fromhex("".join(codes))))
        text = _run(["llvm-mc-19", "--disassemble", "-triple=aarch64", "-mattr=+all"], data)
        lines = (line.strip() for line in text.splitlines() if not line.strip().startswith("."))
        regions = []
        for code in codes:
            self.listings[code] = listing = [next(lines) for _ in range(len(code) // 8)]
            body = [line for line in listing if not _UNPRICED.match(line)]
            regions += [f"# LLVM-MCA-BEGIN {code}", *body, "# LLVM-MCA-END"]
            self._cycles[code] = len(listing) / 2  # if the model knows none of its instructions
        model = [
            *("llvm-mca-19", "-mtriple=aarch64", f"-mcpu={MODELS.get(self._core, self._core)}"),
            *(f"-iterations={_ROUNDS}", "-all-views=0", "-summary-view"),
            "-skip-unsupported-instructions=any",
        ]
        summary = r"Code Region - (\w+)\s.*?Total Cycles: +(\d+).*?RThroughput: +([\d.]+)"
        for code, cycles, busiest in re.findall(summary, _run(model, "\n".join(regions)), re.S):
            listing = self.listings[code]
            is_loop = listing[-1].endswith(f"#-{4 * len(listing) - 4}")
            repeated = is_loop or self._core in IN_ORDER
            self._cycles[code] = int(cycles) / _ROUNDS if repeated else float(busiest)
