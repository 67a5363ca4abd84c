"""NVIDIA's driver library, which its OpenCL driver loads too. Calls release the GIL."""

import ctypes
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from ctypes import byref, c_char_p, c_int, c_void_p
from functools import partial
from queue import SimpleQueue
from typing import Any

from convserve.engine.opencl._replay import DriverError

_UUID_BYTES = 16


class Context:
    """A card's primary context, which a process shares with any other user of CUDA in it.

    `library` is libcuda. The context is never released, so nothing in it can outlive it.
    """

    def __init__(self, library: Any, uuid: bytes) -> None:
        self._library = library
        self._checked("cuInit", 0)
        self._handle = c_void_p()
        self._checked("cuDevicePrimaryCtxRetain", byref(self._handle), self._card_with(uuid))
        self.int_ptr = self._handle.value or 0
        # These two are quick, and taking the GIL back after each would not be.
        holding = ctypes.PYFUNCTYPE(c_int, c_void_p)
        self._push = holding(self.address_of("cuCtxPushCurrent_v2"))
        self._pop = holding(self.address_of("cuCtxPopCurrent_v2"))
        # Freeing waits for the card, which may be busy or hung, and any thread may drop an object.
        self._chores: SimpleQueue[Callable[[], object]] = SimpleQueue()
        threading.Thread(target=self._do_chores, name="cuda-free", daemon=True).start()

    def _card_with(self, uuid: bytes) -> c_int:
        count, card, found = c_int(), c_int(), ctypes.create_string_buffer(_UUID_BYTES)
        self._checked("cuDeviceGetCount", byref(count))
        for ordinal in range(count.value):
            self._checked("cuDeviceGet", byref(card), ordinal)
            self._checked("cuDeviceGetUuid_v2", found, card)
            if found.raw == uuid:
                return card
        raise DriverError("CUDA does not list this card")

    def _function(self, name: str) -> Any:
        try:
            return getattr(self._library, name)
        except AttributeError:
            raise DriverError(f"the driver is too old to have {name}") from None

    def _checked(self, name: str, *arguments: object) -> None:
        if code := self._function(name)(*arguments):
            text = c_char_p()
            self._function("cuGetErrorName")(code, byref(text))
            raise DriverError(f"{name} failed with {text.value.decode() if text.value else code}")

    def address_of(self, name: str) -> int:
        return ctypes.cast(self._function(name), c_void_p).value or 0

    def call(self, name: str, *arguments: object) -> None:
        """A plain int is passed as 32 bits. The thread's own context is left as it was."""
        self._push(self._handle)  # if it fails, so does the call
        try:
            self._checked(name, *arguments)
        finally:
            self._pop(byref(c_void_p()))

    def made(self, name: str, *arguments: object) -> c_void_p:
        """What a function leaves in its first argument."""
        result = c_void_p()
        self.call(name, byref(result), *arguments)
        return result

    def _do_chores(self) -> None:
        while True:
            with suppress(DriverError):  # after a fault the card refuses everything
                self._chores.get()()

    def destroy_with(self, owner: object, name: str, handle: c_void_p) -> None:
        # Not at exit, when a worker may still be using it.
        weakref.finalize(owner, self._chores.put, partial(self.call, name, handle)).atexit = False

    def finish_destroying(self) -> None:
        """Waits until what has been dropped so far is gone."""
        done = threading.Event()
        self._chores.put(done.set)
        done.wait()


class Owned:
    """What one function of the driver made, and another destroys."""

    def __init__(self, context: Context, make: str, destroy: str, *arguments: object) -> None:
        self._as_parameter_ = context.made(make, *arguments)  # how ctypes passes this object
        self.int_ptr = self._as_parameter_.value or 0
        context.destroy_with(self, destroy, self._as_parameter_)
