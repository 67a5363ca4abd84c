"""Every algorithm of the CPU back end."""

from convserve.engine.cpu import ops
from convserve.engine.cpu.depthwise import Depthwise, Separable
from convserve.engine.cpu.direct import Direct, DirectWinograd, Grouped
from convserve.engine.cpu.gemm import Gemm
from convserve.engine.cpu.gemm_planar import PlanarGemm
from convserve.engine.cpu.launch import AnyAlgorithm
from convserve.engine.cpu.winograd import WINOGRAD

ALGORITHMS: tuple[AnyAlgorithm, ...] = (
    Gemm(),
    PlanarGemm(),
    *WINOGRAD,
    Depthwise(),
    Separable(),
    Direct(),
    Grouped(),
    DirectWinograd(),
    *ops.ALGORITHMS,
)
