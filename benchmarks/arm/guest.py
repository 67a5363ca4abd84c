"""The side that runs under qemu: it says which code one call ran, and how often.

    python -m benchmarks.arm.guest ENGINE PRECISION CONVERTED_MODEL INPUT.npy

`emulator.py` starts it, and reads what it leaves in $BLOCK_RESULTS.
"""

import ctypes
import importlib
import json
import mmap
import os
import struct
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

_ATTACH, _START, _STOP = 0o770, 0o771, 0o772  # as in count_blocks.c
_NOP = 0xD503201F
# The mask and value of the multiplies by lane: FMLA, then SDOT and UDOT.
_LANE_MULTIPLIES = (0xBF00F400, 0x0F001000), (0x9FC0F400, 0x0F80E000)
_ENGINE_LIBRARIES = "convserve/engine/cpu/_native", "_mnncengine", "onnxruntime_pybind11"


def _text_section(library: str) -> tuple[int, int]:
    """The address and size of an ELF file's largest section of code."""
    with open(library, "rb") as file:
        start, entry, count = struct.unpack_from("<Q10xHH", file.read(64), 40)
        file.seek(start)
        headers = [struct.unpack_from("<8xQQ8xQ", file.read(entry)) for _ in range(count)]
    size, address = max((size, address) for flags, address, size in headers if flags & 4)
    return address, size


def _engine_code() -> Iterator[tuple[str, int, np.ndarray]]:
    """Each engine's library, where it is loaded, and its instructions, which are made writable."""
    bases: dict[str, int] = {}
    for line in Path("/proc/self/maps").read_text().splitlines():
        if any(name in line for name in _ENGINE_LIBRARIES):
            bases.setdefault(line.split()[-1], int(line.partition("-")[0], 16))
    for library, base in bases.items():
        address, size = _text_section(library)
        start, spare = base + address, (base + address) % mmap.PAGESIZE
        everything = mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC
        ctypes.CDLL(None).mprotect(ctypes.c_void_p(start - spare), size + spare, everything)
        yield library, base, np.frombuffer((ctypes.c_char * size).from_address(start), np.uint32)


class BlockCounter:
    """Emulating the multiplies would take minutes and decides no branch, so they are skipped.

    Results are then wrong, but the blocks are reported with their own instructions.
    """

    def __init__(self) -> None:
        self._libraries = []
        for library, base, words in _engine_code():
            self._libraries.append((library, base, words.ctypes.data, words.copy()))
            for mask, value in _LANE_MULTIPLIES:
                words[words & mask == value] = _NOP
        self._attached = False

    def record(self, call: Callable[[], object], least: int = 0) -> None:
        """Leaves out blocks that ran fewer than `least` instructions in all."""
        if not self._attached:
            self._attached = True
            os.umask(os.umask(_ATTACH))
        mask = os.umask(_START)
        call()
        os.umask(_STOP)
        os.umask(mask)
        counts = np.fromfile(os.environ["BLOCK_COUNTS"], np.int64, sep=" ").reshape(-1, 3)
        blocks = [self._block(*it) for it in counts[counts[:, 1] * counts[:, 2] >= least].tolist()]
        with open(os.environ["BLOCK_RESULTS"], "a") as results:
            print(json.dumps(blocks), file=results)

    def _block(self, address: int, length: int, count: int) -> tuple[int, str, str, int]:
        for library, base, start, words in self._libraries:
            if 0 <= (first := (address - start) // 4) < len(words):
                return count, words[first : first + length].tobytes().hex(), library, address - base
        return count, ctypes.string_at(address, 4 * length).hex(), "", 0


def main(engine: str, precision: str, converted: str, data: str) -> None:
    module = importlib.import_module(f"benchmarks.engines.{engine}")
    run, x = module.load(Path(converted), 1, precision=precision), np.load(data)
    counter = BlockCounter()
    run(x)
    counter.record(lambda: run(x))


if __name__ == "__main__":
    main(*sys.argv[1:])
