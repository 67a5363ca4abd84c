"""How a frame's bytes hold its pixels, and how YUV becomes RGB."""

from typing import NamedTuple


class PixelFormat(NamedTuple):
    family: str  # formats of one family share their kernels
    pixel_bytes: int  # in the first plane
    offsets: tuple[int, int, int]  # of R, G and B in a pixel, or of Y, U and V in a pair of them

    @property
    def is_yuv(self) -> bool:
        return self.family in ("nv12", "i420", "yuyv")

    @property
    def is_planar(self) -> bool:
        """Whether a third of the rows, at the end, hold the colours of the rest."""
        return self.family in ("nv12", "i420")


PIXEL_FORMATS = {
    "rgb": PixelFormat("triples", 3, (0, 1, 2)),
    "bgr": PixelFormat("triples", 3, (2, 1, 0)),
    "rgba": PixelFormat("quads", 4, (0, 1, 2)),
    "bgra": PixelFormat("quads", 4, (2, 1, 0)),
    "grey": PixelFormat("grey", 1, (0, 0, 0)),
    "nv12": PixelFormat("nv12", 1, (0, 0, 1)),
    "nv21": PixelFormat("nv12", 1, (0, 1, 0)),
    "i420": PixelFormat("i420", 1, (0, 0, 0)),
    "yuyv": PixelFormat("yuyv", 2, (0, 1, 3)),
    "uyvy": PixelFormat("yuyv", 2, (1, 0, 2)),
}

# Red's, green's and blue's shares in brightness.
LUMA = {"bt601": (0.299, 0.587, 0.114), "bt709": (0.2126, 0.7152, 0.0722)}


class Conversion(NamedTuple):
    """With luma = max(gain * (Y - black), floor), and U and V less 128, red is luma + rv * V."""

    black: float
    gain: float
    floor: float
    rv: float
    gu: float
    gv: float
    bu: float


def conversion(matrix: str, range: str) -> Conversion:
    if (matrix, range) == ("bt601", "limited"):  # OpenCV's figures; stored layers depend on them
        return Conversion(16, 1.164, 0, 1.596, -0.391, -0.813, 2.018)
    black, gain, spread = (16, 255 / 219, 255 / 224) if range == "limited" else (0, 1, 1)
    red, green, blue = LUMA[matrix]
    rv, bu = 2 * (1 - red) * spread, 2 * (1 - blue) * spread
    return Conversion(black, gain, -255, rv, -bu * blue / green, -rv * red / green, bu)
