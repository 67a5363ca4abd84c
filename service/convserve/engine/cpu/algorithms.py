"""Every algorithm of the CPU back end."""

from convserve.engine.backend.algorithm import AnyAlgorithm
from convserve.engine.cpu import filter, half, int8, ops
from convserve.engine.cpu.direct.algorithms import Direct, DirectWinograd, Grouped
from convserve.engine.cpu.gemm.gemv import Gemv
from convserve.engine.cpu.gemm.implicit import Gemm
from convserve.engine.cpu.gemm.matmul import Attention, MatMul
from convserve.engine.cpu.gemm.planar import PlanarGemm
from convserve.engine.cpu.stencil.algorithms import Depthwise, Separable
from convserve.engine.cpu.stencil.tiles import NhwcDepthwise
from convserve.engine.cpu.winograd.algorithms import WINOGRAD

ALGORITHMS: tuple[AnyAlgorithm, ...] = (
    Gemm(),
    PlanarGemm(),
    Gemv(),
    *WINOGRAD,
    Depthwise(),
    NhwcDepthwise(),
    Separable(),
    Direct(),
    Grouped(),
    DirectWinograd(),
    *filter.ALGORITHMS,
    MatMul(),
    Attention(),
    *half.ALGORITHMS,
    *ops.ALGORITHMS,
    *int8.ALGORITHMS,
)
