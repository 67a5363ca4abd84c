// The fp32 product on a Cortex-A53 or A55. It reads the same packing as ../multiply.cpp and gives
// the same bits, so big and little cores can share a layer.
#pragma once

#include "gemm/multiply.h"
#include "runtime/core.h"

namespace convserve::CONVSERVE_ISA {

#if defined(CONVSERVE_NEON)
Int multiply_whole_tiles(const Product& product, Int rows, Core core);

// How many of the first rows it has done: none, unless this thread is on such a core.
CONVSERVE_INLINE Int multiply_in_order(const Product& p, Int rows, Int columns) {
  const Core core = this_core();
  if (core == Core::other || columns <= kHalfPanel) return 0;
  return multiply_whole_tiles(p, rows, core);
}
#else
CONVSERVE_INLINE Int multiply_in_order(const Product&, Int, Int) { return 0; }
#endif

}  // namespace convserve::CONVSERVE_ISA
