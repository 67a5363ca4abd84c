"""When a call at fp16 is run again in fp32, and what is kept of its first result."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from convserve.checks import Array
from convserve.model.precision import TOLERANCES

# Sums of products of smaller values are subnormal halves, with too few digits for the contract.
_FAINT = 2.0**-9
_SAMPLES = 61  # of an image; nearly always enough to find a value that is not faint


def has_faint_image(inputs: Iterable[Array]) -> bool:
    """Whether one image of a batch has only tiny values, and not just zeros."""
    for array in inputs:
        if array.dtype.kind != "f" or array.ndim < 3 or not array.size:
            continue
        images = array.reshape(len(array), -1)
        sampled = np.abs(images[:, :: images.shape[1] // _SAMPLES + 1]).max(axis=1)
        for image in (images[at] for at in np.flatnonzero(sampled < _FAINT)):
            if 0 < max(image.max(), -image.min()) < _FAINT:
                return True
    return False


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
