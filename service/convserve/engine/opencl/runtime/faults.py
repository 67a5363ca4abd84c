"""Driver errors as DeviceFault."""

from collections.abc import Iterator
from contextlib import contextmanager

import pyopencl as cl

from convserve.engine.opencl._replay import DriverError
from convserve.errors import DeviceFault


@contextmanager
def driver_errors(device_name: str) -> Iterator[None]:
    try:
        yield
    except (cl.Error, DriverError) as error:
        raise DeviceFault(f"{device_name}: {error}") from error
