"""Algorithms for discrete GPUs. They work on the caller's own layout, in few launches."""

from convserve.engine.opencl.large.attention import TiledAttention
from convserve.engine.opencl.large.depthwise import DepthwiseNhwc
from convserve.engine.opencl.large.implicit_gemm import ImplicitGemm
from convserve.engine.opencl.large.join_channels import JoinChannels
from convserve.engine.opencl.large.stencil import Stencil
from convserve.engine.opencl.large.tensor_core import TensorCore
from convserve.engine.opencl.large.winograd_gemm import WinogradGemm

ALGORITHMS = (ImplicitGemm(), WinogradGemm(), Stencil())
# Only a card keeps tensors in NHWC, and has local memory that is faster than its caches.
CARD_ALGORITHMS = (DepthwiseNhwc(), JoinChannels(), TiledAttention())
TENSOR_ALGORITHMS = (TensorCore(),)
