"""Where one call's tensors lie: in its messages, or in spans of shared memory."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from convserve.checks import Array
from convserve.errors import FailedPrecondition, InvalidArgument, invalid, shown
from convserve.ir.tensors import Tensor
from convserve.server.rpc.region import Region
from convserve.server.rpc.shared_memory import SharedMemory
from convserve.wire.calls import Span, packed_offsets
from convserve.wire.failures import DestinationTooSmall


class _Use(NamedTuple):
    region: str
    start: int
    end: int
    field: str
    written: bool


class CallMemory:
    def __init__(self, memory: SharedMemory, destinations: Mapping[str, Span]) -> None:
        self.spans: dict[str, Span] = {}  # of the outputs that lie in shared memory
        self._memory = memory
        self._destinations = destinations
        self._uses: list[_Use] = []
        self._writes: list[tuple[Region, Span]] = []
        self._placed: dict[str, memoryview] = {}

    def read(self, field: str, span: Span, itemsize: int) -> memoryview:
        return self._use(field, span, itemsize, written=False).toreadonly()

    def allocate(self, outputs: Mapping[str, Tensor]) -> list[Array]:
        """A call that is planned again asks again, and gets the same spans."""
        placed = self._placed = self._placed or self._place(outputs)
        return [
            np.ndarray(tensor.stored_shape, tensor.form.dtype, placed.get(name))
            for name, tensor in outputs.items()
        ]

    def end_writes(self) -> None:
        """Once nothing can write to the outputs any more."""
        for region, span in self._writes:
            region.end_write(span)

    def check_still_attached(self) -> None:
        """The mapping outlives a release, so the call was safe; but its owner gave it up."""
        for use in self._uses:
            if use.region not in self._memory:
                raise FailedPrecondition(f"the region of {use.field} was released during the call.")

    def _use(self, field: str, span: Span, itemsize: int, written: bool) -> memoryview:
        view = self._memory.view(field, span)
        if span.offset % itemsize:
            raise invalid(f"the offset of {field}", span.offset, f"a multiple of {itemsize}")
        self._uses.append(_Use(span.region, span.offset, span.offset + span.length, field, written))
        return view

    def _place(self, outputs: Mapping[str, Tensor]) -> dict[str, memoryview]:
        placed: dict[str, memoryview] = {}
        for name, span in self._destinations.items():
            if name in outputs:
                placed |= self._fill(f"the destination {shown(name)}", span, {name: outputs[name]})
            elif name:
                raise invalid(
                    "a destination's name", name, f"none or one of {shown(list(outputs))}"
                )
            elif rest := {key: it for key, it in outputs.items() if key not in self._destinations}:
                placed |= self._fill("the destination", span, rest)
        self._check_overlap()
        return placed

    def _fill(self, field: str, span: Span, outputs: dict[str, Tensor]) -> dict[str, memoryview]:
        view = self._use(
            field, span, max(it.form.itemsize for it in outputs.values()), written=True
        )
        region = self._memory.find(field, span.region)
        region.begin_write(field, span)
        self._writes.append((region, span))
        sizes = [tensor.nbytes for tensor in outputs.values()]
        offsets, _ = packed_offsets(sizes)
        if (needed := offsets[-1] + sizes[-1]) > len(view):
            error = DestinationTooSmall(f"{field} has {len(view)} bytes; it needs {needed}.")
            error.required_bytes = needed
            raise error
        placed = {}
        for name, offset, size in zip(outputs, offsets, sizes, strict=True):
            self.spans[name] = Span(span.region, span.offset + offset, size)
            placed[name] = view[offset : offset + size]
        return placed

    def _check_overlap(self) -> None:
        """By file, since one memfd may have been attached twice."""
        furthest: dict[tuple[int, bool], _Use] = {}
        for use in sorted(self._uses, key=lambda it: it.start):
            file = self._memory.find(use.field, use.region).file
            for written in (True, False) if use.written else (True,):
                other = furthest.get((file, written))
                if other is not None and other.end > use.start:
                    raise InvalidArgument(f"{use.field} overlaps {other.field} in shared memory.")
            if furthest.setdefault((file, use.written), use).end < use.end:
                furthest[file, use.written] = use
