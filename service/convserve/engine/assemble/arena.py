"""Lays buffers out in one block of scratch memory, reusing the space of those that are dead."""

from bisect import bisect

from convserve.engine.backend.plan import ArenaRef
from convserve.ir.tensors import round_up


class Arena:
    def __init__(self, alignment: int) -> None:
        self._alignment = alignment
        self._gaps: list[tuple[int, int]] = []  # each one's start and end, in order
        self._end = 0  # of the last live buffer
        self.nbytes = 0

    def take(self, nbytes: int) -> ArenaRef:
        """The tightest gap that fits, or else the space after the last live buffer."""
        size = round_up(nbytes, self._alignment)
        fitting = [
            (end - start, at) for at, (start, end) in enumerate(self._gaps) if end - start >= size
        ]
        if fitting:
            at = min(fitting)[1]
            start, end = self._gaps[at]
            self._gaps[at : at + 1] = [(start + size, end)] if start + size < end else []
        else:
            start, self._end = self._end, self._end + size
            self.nbytes = max(self.nbytes, self._end)
        return ArenaRef(start, nbytes)

    def free(self, buffer: ArenaRef) -> None:
        start, end = buffer.offset, buffer.offset + round_up(buffer.nbytes, self._alignment)
        at = bisect(self._gaps, (start, end))
        if at < len(self._gaps) and self._gaps[at][0] == end:
            end = self._gaps.pop(at)[1]
        if at and self._gaps[at - 1][1] == start:
            at -= 1
            start = self._gaps.pop(at)[0]
        if end == self._end:
            self._end = start
        elif start < end:
            self._gaps.insert(at, (start, end))
