// Winograd's transforms along one axis. A 2-D transform is two of them.
#pragma once

#include "common/epilogue.h"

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

inline constexpr int kMostPoints = 12;

// The pass down the columns of an nhwc tensor of floats, read where it lies.
struct InputPass {
  const float* rows[kMostPoints];
  Int steps[kMostPoints];  // between pixels; 0 for a row of padding
  float* to;               // [point][pixel][floats]
  Int to_stride;
  Int pixels, floats;
};

// The pass down the columns that ends in such a tensor, with the epilogue but for its function.
struct OutputPass {
  const float* from;  // [point][pixel][floats]
  Int from_stride;
  const Epilogue* epilogue;
  const float* bias;
  Int offset, row_step;  // in the output
  Int rows, pixels, floats;
};

struct SourceTransforms {
  Vec (*plain)(const Pass&);
  void (*from_input)(const InputPass&);
};

// The last two give the sum of their results, which shows whether those are all finite.
struct DestinationTransforms {
  Vec (*plain)(const Pass&);
  Vec (*summing)(const Pass&);
  Vec (*to_output)(const OutputPass&);
};

SourceTransforms source_transforms(Int points);
DestinationTransforms destination_transforms(Int points, Int outputs);

}  // namespace convserve::CONVSERVE_ISA
