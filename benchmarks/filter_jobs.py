"""The filter benchmark's jobs: our filter, and each way that OpenCV, SciPy and NumPy have."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import cv2
import numpy as np
from scipy import ndimage, signal

import convserve as cs

FAMILIES = ("gaussian", "box", "sobel", "arbitrary", "fir")
PICTURES = {"1080p": (1080, 1920), "4K": (2160, 3840)}
WIDTHS = (3, 5, 7, 9, 15, 31, 51, 101)
WIDEST_SOBEL = 31  # that OpenCV has
TAPS = (15, 31, 63, 127, 511, 2047, 8191)
SAMPLES = 480_000

# From an input, and an array for the result that it may use, to the result.
Peer = Callable[[np.ndarray, np.ndarray], np.ndarray]


class Job(NamedTuple):
    family: str
    width: int
    filter: cs.Filter
    peers: dict[str, Peer]


def _two_passes(column: np.ndarray, row: np.ndarray) -> dict[str, Peer]:
    def scipy(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        down = ndimage.correlate1d(x, column, 0, np.float32, "mirror")
        return ndimage.correlate1d(down, row, 1, y, "mirror")

    return {
        "sepFilter2D": lambda x, y: cv2.sepFilter2D(x, _depth(y), row, column, y),
        "correlate1d": scipy,
    }


def _depth(y: np.ndarray) -> int:
    return cv2.CV_16S if y.dtype == np.int16 else -1


def _gaussian(width: int) -> Job:
    taps = cv2.getGaussianKernel(width, 0).ravel()
    blur = {"GaussianBlur": lambda x, y: cv2.GaussianBlur(x, (width, width), 0, y)}
    return Job("gaussian", width, cs.Filter(np.outer(taps, taps)), blur | _two_passes(taps, taps))


def _box(width: int) -> Job:
    peers: dict[str, Peer] = {
        "blur": lambda x, y: cv2.blur(x, (width, width), y),
        "uniform_filter": lambda x, y: ndimage.uniform_filter(x, width, y, "mirror", axes=(0, 1)),
    }
    return Job("box", width, cs.Filter(np.full((width, width), width**-2)), peers)


def _sobel(width: int, dtype: str) -> Job:
    """An 8-bit picture's gradient is int16, and scaled to fit that where the kernel is wide."""
    row, column = (it.ravel() for it in cv2.getDerivKernels(1, 0, width, ktype=cv2.CV_64F))
    scale = min(1.0, 128 / np.abs(row).sum() / column.sum())
    sobel = {"Sobel": lambda x, y: cv2.Sobel(x, _depth(y), 1, 0, y, width, scale)}
    ours = cs.Filter(np.outer(column, row) * scale, dtype="int16" if dtype == "uint8" else None)
    return Job("sobel", width, ours, sobel | _two_passes(column * scale, row))


def _arbitrary(width: int) -> Job:
    kernel = np.random.default_rng(width).random((width, width), np.float32)
    kernel /= kernel.sum()

    def scipy(x: np.ndarray, _: np.ndarray) -> np.ndarray:
        padded = np.pad(np.atleast_3d(x), [(width // 2,) * 2] * 2 + [(0, 0)], "reflect")
        flipped = kernel[::-1, ::-1, None]
        return signal.oaconvolve(padded.astype(np.float32), flipped, "valid", axes=(0, 1))

    peers: dict[str, Peer] = {
        "filter2D": lambda x, y: cv2.filter2D(x, -1, kernel, y),
        "oaconvolve": scipy,
    }
    return Job("arbitrary", width, cs.Filter(kernel), peers)


def _fir(count: int) -> Job:
    taps = signal.firwin(count, 0.1).astype(np.float32)

    def opencv(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return cv2.filter2D(x[None], -1, taps[None], y[None], borderType=cv2.BORDER_CONSTANT)

    peers: dict[str, Peer] = {
        "filter2D": opencv,
        "oaconvolve": lambda x, _: signal.oaconvolve(x, taps, "same"),
        "convolve": lambda x, _: np.convolve(x, taps, "same"),
    }
    return Job("fir", count, cs.Filter(taps, "zeros", flip=True), peers)


def jobs(family: str, dtype: str, widths: tuple[int, ...] | None = None) -> Iterator[Job]:
    for width in widths or (TAPS if family == "fir" else WIDTHS):
        if family != "sobel":
            yield {"gaussian": _gaussian, "box": _box, "arbitrary": _arbitrary, "fir": _fir}[
                family
            ](width)
        elif width <= WIDEST_SOBEL:
            yield _sobel(width, dtype)
