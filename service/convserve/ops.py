"""What a pipeline's nodes can compute."""

from convserve.model.conv import Conv2d, ConvTranspose2d
from convserve.model.elementwise import Activation, Binary, Constant, Softmax
from convserve.model.image import Image
from convserve.model.rearrange import Concat, Flatten, Pad, Reshape, Slice, Split, Transpose
from convserve.model.sizes import Arithmetic, Extent
from convserve.model.spatial import GlobalPool, Pool, Resize

__all__ = [
    "Activation",
    "Arithmetic",
    "Binary",
    "Concat",
    "Constant",
    "Conv2d",
    "ConvTranspose2d",
    "Extent",
    "Flatten",
    "GlobalPool",
    "Image",
    "Pad",
    "Pool",
    "Reshape",
    "Resize",
    "Slice",
    "Softmax",
    "Split",
    "Transpose",
]
