from collections.abc import Sequence

from convserve.checks import Array

class DriverError(Exception): ...

def extension_function(platform: int, name: str, /) -> int: ...
def converts_halves() -> bool: ...

class Launch:
    def __init__(
        self, kernel: int, name: str, grid: Sequence[int], local: Sequence[int], /
    ) -> None: ...

class Port:
    def __init__(
        self,
        buffer: int,
        size: int,
        halved: bool,
        pinned: int,
        borrow_alignment: int,
        import_function: int,
        uses: Sequence[tuple[int, int]],
        /,
    ) -> None: ...

class Replay:
    def __init__(
        self,
        context: int,
        driver_spins: bool,
        copy_threads: int,
        launches: Sequence[Launch],
        ports: Sequence[Port],
        input_count: int,
        /,
    ) -> None: ...
    def run(
        self, queue: int, inputs: Sequence[Array], outputs: Sequence[Array], timed: bool
    ) -> tuple[float, float, float, list[float]]: ...
    def repeat(
        self,
        queue: int,
        inputs: Sequence[Array],
        outputs: Sequence[Array],
        count: int,
        refill: bool,
    ) -> float: ...
