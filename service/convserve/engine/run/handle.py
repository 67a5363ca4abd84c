"""A pipeline resolved for one signature, and the lease that a call holds on it."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Generic, Self, TypeVar

from convserve.checks import Array
from convserve.engine.lower.signature import Signature
from convserve.engine.run.call import Call
from convserve.ir.graph import Graph
from convserve.ir.tensors import Tensor
from convserve.model.detections import Legend
from convserve.model.pipeline import Pipeline


@dataclass(eq=False, kw_only=True)
class Handle:
    """Subclasses hold its Plans. None of them points back at it, so dropping it frees them."""

    owner: Hashable  # stands for the pipeline and its precision
    pipeline: Pipeline
    signature: Signature
    algorithm: str | None
    graph: Graph
    outputs: dict[str, Tensor] = field(init=False)  # those that the Plan writes
    nbytes: int = field(init=False)  # of one call's inputs and outputs
    size: int = 1  # its share of a Resolver's capacity
    leases: int = 0  # memory is not reclaimed from it while it has any
    last_use: int = 0

    def __post_init__(self) -> None:
        graph = self.graph
        self.outputs = dict(zip(graph.output_names, graph.outputs, strict=False))
        self.nbytes = sum(tensor.nbytes for tensor in (*graph.inputs, *graph.outputs))


H = TypeVar("H", bound=Handle)


class Lease(Generic[H]):
    """A checked call with its handle, which it holds until the `with` block ends."""

    __slots__ = ("call", "handle", "on_release")

    def __init__(self, handle: H, call: Call) -> None:
        self.handle = handle
        self.call = call
        self.on_release: Callable[[], None] | None = None
        handle.leases += 1

    @property
    def ends_on_host(self) -> bool:
        """Whether the Plan's outputs are not yet the call's results, and need `finish`."""
        return self.handle.graph.finish is not None or self.call.selection is not None

    def finish(self, outputs: Sequence[Array]) -> tuple[dict[str, Array], Legend | None]:
        """The host stage, then a detector's boxes."""
        graph, call = self.handle.graph, self.call
        names = graph.output_names
        results = graph.finish(outputs) if graph.finish else dict(zip(names, outputs, strict=True))
        if call.selection is None:
            return results, None
        return call.detect(self.handle.pipeline, list(results.values()))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.handle.leases -= 1
        if self.on_release is not None:
            self.on_release()
