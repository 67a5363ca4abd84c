"""What a Plan costs in memory, for choosing leaner algorithms when the fastest do not fit."""

from collections.abc import Sequence

from convserve.engine.backend.algorithm import Candidate, Choice
from convserve.engine.backend.device import Device
from convserve.engine.backend.plan import Selection
from convserve.ir.graph import Task

# Seconds that a byte is worth, in each further try. The last counts nothing but bytes.
BYTE_PRICES = (1e-10, 1e-9, 1e-8, 1.0)
THRIFTY_PRICE = 2e-10
_MOST_GROWTH = 128 << 20  # bytes that packing may add to a network's weights unquestioned


def is_lavish(device: Device, selections: Sequence[Selection]) -> bool:
    """Whether the last few per cent of speed would take much of an edge box's memory."""
    plain = sum(task.constants.nbytes for task, _ in selections if task.constants)
    return not device.info.is_gpu and packed_bytes(device, selections) - plain > _MOST_GROWTH


def packed_bytes(device: Device, selections: Sequence[Selection]) -> int:
    """An estimate, for which nothing is packed. Nodes with equal weights may share them."""
    sizes = {
        (task.constants.key, choice.candidate.algorithm): _packed(device, task, choice.candidate)
        for task, choice in selections
        if choice and task.constants
    }
    return sum(sizes.values())


def cheapest(device: Device, task: Task, choices: Sequence[Choice], price: float) -> Choice | None:
    """With the price of its bytes in its seconds, so that the choice of forms weighs them too."""

    def priced(choice: Choice) -> Choice:
        candidate = choice.candidate
        recipe = candidate.algorithm.plan(task.problem, candidate.variant, device)
        nbytes = _packed(device, task, candidate) + sum(recipe.workspace)
        return Choice(candidate, choice.seconds + price * nbytes)

    return min(map(priced, choices), key=lambda choice: choice.seconds, default=None)


def _packed(device: Device, task: Task, candidate: Candidate) -> int:
    if task.constants is None:
        return 0
    growth = candidate.algorithm.growth(task.problem, candidate.variant, device)
    return int(task.constants.nbytes * growth)
