"""Half arithmetic, on Arm processors that have it."""

from convserve.engine.backend.algorithm import AnyAlgorithm
from convserve.engine.cpu.half import ops
from convserve.engine.cpu.half.depthwise import HalfDepthwise
from convserve.engine.cpu.half.gemm import HalfGemm
from convserve.engine.cpu.half.products import HalfAttention, HalfMatMul
from convserve.engine.cpu.half.winograd import HalfWinograd

ALGORITHMS: tuple[AnyAlgorithm, ...] = (
    HalfGemm(),
    HalfWinograd(),
    HalfDepthwise(),
    HalfMatMul(),
    HalfAttention(),
    *ops.ALGORITHMS,
)
