"""Algorithms for discrete GPUs. They work on the caller's own layout, in few launches."""

from convserve.engine.opencl.large.depthwise import DepthwiseNhwc
from convserve.engine.opencl.large.implicit_gemm import ImplicitGemm
from convserve.engine.opencl.large.stencil import Stencil
from convserve.engine.opencl.large.tensor_core import TensorCore
from convserve.engine.opencl.large.winograd_gemm import WinogradGemm

ALGORITHMS = (ImplicitGemm(), WinogradGemm(), Stencil())
CARD_ALGORITHMS = (DepthwiseNhwc(),)  # only a card keeps tensors in NHWC
TENSOR_ALGORITHMS = (TensorCore(),)
