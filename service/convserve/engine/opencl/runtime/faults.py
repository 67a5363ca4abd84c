"""Driver errors as DeviceFault."""

from collections.abc import Iterator
from contextlib import contextmanager

import pyopencl as cl

from convserve.engine.opencl._replay import DriverError
from convserve.errors import DeviceFault

_LONGEST_LOG = 4000


class BuildError(DeviceFault):
    """A driver refused a program."""

    def __init__(self, cause: object, log: str = "") -> None:
        super().__init__(f"{cause}\n{log}"[:_LONGEST_LOG].rstrip())


@contextmanager
def driver_errors(device_name: str) -> Iterator[None]:
    try:
        yield
    except (cl.Error, DriverError) as error:
        raise DeviceFault(f"{device_name}: {error}") from error
