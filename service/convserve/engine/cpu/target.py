"""The processor as an algorithm sees it."""

from typing import Protocol


class Target(Protocol):
    isa: str
    lanes: int  # floats in a vector
    registers: int
    threads: int
    l2_bytes: int
    last_cache_bytes: int
    cold_byte_seconds: float
