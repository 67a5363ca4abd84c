"""The problems on 8-bit codes."""

from convserve.engine.backend.algorithm import AnyAlgorithm
from convserve.engine.cpu.int8 import ops
from convserve.engine.cpu.int8.depthwise import Depthwise
from convserve.engine.cpu.int8.gemm import Gemm
from convserve.engine.cpu.int8.matmul import MatMul
from convserve.engine.cpu.int8.winograd import Winograd

_VNNI = "avx_vnni", "avx512_vnni", "stand_in"

ALGORITHMS: tuple[AnyAlgorithm, ...] = (
    Gemm("widened"),
    *(Gemm("vnni", feature) for feature in _VNNI),
    *(Gemm("amx", feature) for feature in ("amx", "stand_in")),
    Gemm("sdot", "sdot"),
    Gemm("i8mm", "i8mm"),
    Winograd(2),
    Winograd(4),
    Depthwise("widened"),
    *(Depthwise("vnni", feature) for feature in _VNNI),
    Depthwise("sdot", "sdot"),
    MatMul("widened"),
    *(MatMul("vnni", feature) for feature in _VNNI),
    MatMul("sdot", "sdot"),
    MatMul("i8mm", "i8mm"),
    ops.Move(),
    ops.Lookup(),
    ops.Combine(),
    ops.Pool(),
    ops.Resize(),
)
