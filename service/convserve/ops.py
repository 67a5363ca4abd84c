"""What a pipeline's nodes can compute."""

from convserve.model.ops.conv import Conv2d, ConvTranspose2d
from convserve.model.ops.elementwise import Activation, Binary, Constant, Softmax
from convserve.model.ops.image import Image
from convserve.model.ops.rearrange import Concat, Flatten, Pad, Reshape, Slice, Split, Transpose
from convserve.model.ops.spatial import GlobalPool, Pool, Resize
from convserve.model.sizes import Arithmetic, Extent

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
