"""What a pipeline's nodes can compute. An op is known once its module is imported here."""

from convserve.ops.constant import Constant as Constant
from convserve.ops.conv import Conv2d as Conv2d
from convserve.ops.conv_transpose import ConvTranspose2d as ConvTranspose2d
from convserve.ops.detect import Detect as Detect
from convserve.ops.elementwise import Activation as Activation
from convserve.ops.elementwise import Binary as Binary
from convserve.ops.elementwise import Cast as Cast
from convserve.ops.elementwise import Where as Where
from convserve.ops.image import Image as Image
from convserve.ops.pool import GlobalPool as GlobalPool
from convserve.ops.pool import Pool as Pool
from convserve.ops.quantize import Quantize as Quantize
from convserve.ops.rearrange import Concat as Concat
from convserve.ops.rearrange import Flatten as Flatten
from convserve.ops.rearrange import Pad as Pad
from convserve.ops.rearrange import Reshape as Reshape
from convserve.ops.rearrange import Slice as Slice
from convserve.ops.rearrange import Split as Split
from convserve.ops.rearrange import Transpose as Transpose
from convserve.ops.resize import Resize as Resize
from convserve.ops.sizes import Arithmetic as Arithmetic
from convserve.ops.sizes import Extent as Extent
from convserve.ops.softmax import Softmax as Softmax
