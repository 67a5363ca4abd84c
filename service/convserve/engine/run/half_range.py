"""When a call at fp16 is run again in fp32, and what is kept of its first result."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from convserve.checks import Array
from convserve.ir.half_sums import FAINT
from convserve.model.precision import TOLERANCES

_SAMPLES = 61  # of an image; nearly always enough to find a value that is not faint


def has_faint_image(inputs: Iterable[Array]) -> bool:
    """Whether one image of a batch has only tiny values, and not just zeros.

    Their products are subnormal halves, with too few digits for the contract.
    """
    for array in inputs:
        if array.dtype.kind != "f" or array.ndim < 3 or not array.size:
            continue
        if any(map(_is_faint, array.reshape(len(array), -1))):
            return True
    return False


def _is_faint(image: Array) -> bool:
    # One value at a time: NumPy takes as long over the whole sample as several launches do.
    sample = range(0, len(image), len(image) // _SAMPLES + 1)
    if any(abs(image.item(at)) >= FAINT for at in sample):
        return False
    return bool(0 < max(image.max(), -image.min()) < FAINT)


@contextmanager
def keeping_sound_images(outputs: Sequence[Array]) -> Iterator[None]:
    """Around the second run. An image that the first got right keeps its bits, whatever else was
    in its batch.
    """
    batches = [it for it in outputs if it.dtype.kind == "f" and it.ndim > 1 and len(it) > 1]
    firsts = [it.copy() for it in batches]
    yield
    share = TOLERANCES["fp16"].share_of_scale
    for batch, first in zip(batches, firsts, strict=True):
        for exact, rounded in zip(batch, first, strict=True):
            with np.errstate(invalid="ignore", over="ignore"):
                gap = np.abs(exact - rounded).max(initial=0)
            if gap <= share * np.abs(exact).max(initial=0) < np.inf:
                exact[...] = rounded
