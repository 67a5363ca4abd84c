// Winograd's transforms along one axis. A 2-D transform is two of them.
#pragma once

#include "common/kernel.h"

namespace convserve::CONVSERVE_ISA {

// Distances count floats.
struct Loop {
  Int count, from_step, to_step;
};

// Transforms one vector of tiles for each step of the three loops. It may work in place.
struct Pass {
  const float* from;
  float* to;
  Int from_stride, to_stride;  // between a tile's points
  Loop outer, inner;
  Int floats;  // the innermost loop, over neighbouring floats
};

// One that `sums` gives the sum of its results, which shows whether they are all finite.
using Transform = Vec (*)(const Pass&);

Transform source_transform(Int points);
Transform destination_transform(Int points, Int outputs, bool sums);

}  // namespace convserve::CONVSERVE_ISA
