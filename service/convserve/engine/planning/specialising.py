"""Which shapes get kernels with their sizes compiled in, before any tuning."""

import threading
from collections.abc import Hashable

from convserve.checks import Shape
from convserve.ir.graph import Graph
from convserve.ir.problems import Convolve

_SIZES = 4  # of one model, whatever the batch
_MOST_MODELS = 1024


class SizeHistory:
    """Each such size costs a model seconds of compiling, and a text reader sends hundreds."""

    def __init__(self) -> None:
        self._sizes: dict[Hashable, set[Shape]] = {}
        self._lock = threading.Lock()

    def admitted(self, graph: Graph) -> Shape | None:
        """Its size, if that is among the first few sizes at which its weights are planned."""
        first = next((task for task in graph.tasks if isinstance(task.problem, Convolve)), None)
        if first is None or first.constants is None:
            return None
        # That of the first layer, since an image stage brings every frame to one size.
        model, size = first.constants.key, first.problem.input_shape[1:]
        with self._lock:
            sizes = self._sizes[model] = self._sizes.pop(model, set())
            if len(self._sizes) > _MOST_MODELS:
                del self._sizes[next(iter(self._sizes))]
            if len(sizes) < _SIZES:
                sizes.add(size)
            return size if size in sizes else None
