from collections.abc import Callable, Sequence
from enum import Enum

from convserve.checks import Array

class DriverError(Exception): ...
class Overrun(DriverError): ...

class Timer(Enum):
    NONE = 0
    DEVICE = 1
    HOST = 2

def extension_function(platform: int, name: str, /) -> int: ...
def device_uuid(device: int, /) -> bytes: ...
def binary_of(context: int, device: int, source: str, flags: str, /) -> bytes: ...
def converts_halves() -> bool: ...

class Api:
    @staticmethod
    def opencl(context: int, /) -> Api: ...
    @staticmethod
    def cuda(context: int, address_of: Callable[[str], int], /) -> Api: ...

class Interrupt:
    def set(self, raised: bool, /) -> None: ...

class Launch:
    def __init__(
        self,
        kernel: int,
        name: str,
        offset: Sequence[int],
        grid: Sequence[int],
        local: Sequence[int],
        seconds: float,
        position: int,
        arguments: Sequence[int],
        local_bytes: int,
        /,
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

class Flag:
    def __init__(self, buffer: int, pinned: int, /) -> None: ...

class Replay:
    def __init__(
        self,
        api: Api,
        driver_spins: bool,
        copy_threads: int,
        slice_seconds: float,
        job_limit: float,
        launches: Sequence[Launch],
        ports: Sequence[Port],
        input_count: int,
        flag: Flag | None,
        /,
    ) -> None: ...
    def run(
        self,
        queue: int,
        inputs: Sequence[Sequence[Array]],
        outputs: Sequence[Array],
        timer: Timer,
        interrupt: Interrupt,
    ) -> tuple[float, float, float, list[float]]: ...
    def repeat(
        self,
        queue: int,
        inputs: Sequence[Sequence[Array]],
        outputs: Sequence[Array],
        count: int,
        refill: bool,
    ) -> float: ...
