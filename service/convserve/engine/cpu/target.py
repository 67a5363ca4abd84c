"""The processor as an algorithm sees it."""

from typing import Protocol

from convserve.engine.cpu.costs import Costs
from convserve.engine.cpu.runtime.library import Library


class Target(Protocol):
    library: Library
    costs: Costs
    lanes: int  # floats in a vector
    registers: int
    threads: int
    l2_bytes: int
    last_cache_bytes: int
