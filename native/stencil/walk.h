// The stencil's other inner loop, for 3x3 filters on planes with at most 2 columns of padding.
#pragma once

#include "stencil/sweep.h"

namespace convserve::CONVSERVE_ISA {

// Few enough that the next walk's input is prefetched without pushing this one's out of L1.
inline constexpr Int kWalkRows = 16;

struct Walk {
  const float* image;  // its pixel (0, 0)
  Int top, height, in_row, stride;
  float* output;
  Int rows, out_row;
};

// The columns, bounds and weights are those of a sweep.
void walk_3x3(const Sweep& sweep, const Walk& walk, const float* weights);

}  // namespace convserve::CONVSERVE_ISA
