"""Lays buffers out in one block of scratch memory, reusing the space of those that are dead."""

from convserve.engine.backend.plan import ArenaRef
from convserve.ir.tensors import round_up


class Arena:
    def __init__(self, alignment: int) -> None:
        self._alignment = alignment
        self._live: list[ArenaRef] = []
        self.nbytes = 0

    def take(self, nbytes: int) -> ArenaRef:
        """The tightest gap that fits, or else the space after the last live buffer."""
        gaps, start = [], 0
        for buffer in sorted(self._live):
            if buffer.offset - start >= nbytes:
                gaps.append((buffer.offset - start, start))
            start = round_up(buffer.offset + buffer.nbytes, self._alignment)
        buffer = ArenaRef(min(gaps)[1] if gaps else start, nbytes)
        self._live.append(buffer)
        self.nbytes = max(self.nbytes, round_up(buffer.offset + nbytes, self._alignment))
        return buffer

    def free(self, buffer: ArenaRef) -> None:
        self._live.remove(buffer)
