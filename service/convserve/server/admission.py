"""The bounds on calls that have been accepted and have not ended."""

from convserve.engine.backend.resource import Budget
from convserve.errors import ResourceExhausted, shown


class QueueFull(ResourceExhausted):
    retryable = True

    def __init__(self, layer: str, unit: str, held: int, total: int, limit: int) -> None:
        super().__init__(
            f"the queue is full: it holds {total} {unit}, {held} of them for layer {shown(layer)}. "
            f"--queue-{unit} is {limit}, and with n busy layers each gets 1/(n+1) of it."
        )
        self.reason = f"queue_{unit}"


class Admission:
    """A layer may hold no more than remains free, so a busy one always leaves room for the next.

    It belongs to the event loop.
    """

    def __init__(self, most_calls: int, most_bytes: int, budget: Budget) -> None:
        self._most_calls, self._most_bytes = most_calls, most_bytes
        # A call larger than the queue still gets in, and is then its layer's only one.
        self._most_charged = most_bytes // 2 + 1
        self._budget = budget
        self._calls = self._bytes = 0
        self._held: dict[str, tuple[int, int]] = {}

    def enter(self, layer: str, nbytes: int) -> None:
        calls, held = self._held.get(layer, (0, 0))
        charge = min(nbytes, self._most_charged)
        if calls + 1 > self._most_calls - self._calls:
            raise QueueFull(layer, "calls", calls, self._calls, self._most_calls)
        if held + charge > self._most_bytes - self._bytes:
            raise QueueFull(layer, "bytes", held, self._bytes, self._most_bytes)
        self._budget.reserve(nbytes)
        self._held[layer] = calls + 1, held + charge
        self._calls += 1
        self._bytes += charge

    def held(self) -> dict[str, int]:
        """The bytes of each layer's calls. For any thread."""
        return {layer: nbytes for layer, (_, nbytes) in self._held.copy().items()}

    def leave(self, layer: str, nbytes: int) -> None:
        calls, held = self._held.pop(layer)
        charge = min(nbytes, self._most_charged)
        if calls > 1:
            self._held[layer] = calls - 1, held - charge
        self._calls -= 1
        self._bytes -= charge
        self._budget.release(nbytes)
