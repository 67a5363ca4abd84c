"""What planning decides for one task."""

from typing import NamedTuple

from convserve.engine.backend.algorithm import Choice
from convserve.ir.graph import Task


class Selection(NamedTuple):
    task: Task  # its problem in the chosen forms
    choice: Choice | None  # None for a View

    @property
    def seconds(self) -> float:
        return self.choice.seconds if self.choice else 0.0
