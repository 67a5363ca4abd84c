#include "int8/widened.h"

#include "int8/matmul.h"

namespace convserve::CONVSERVE_ISA {
namespace {

CONVSERVE_INT8_MATMUL("widened", Widened);
CONVSERVE_INT8_GEMM("widened", Widened, Gemm<Widened>::run);

}  // namespace
}  // namespace convserve::CONVSERVE_ISA
