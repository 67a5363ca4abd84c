// A transform spreads a NaN or an infinity over its whole tile. Such sums are made again directly.
#pragma once

#include "common/pixels.h"

namespace convserve::CONVSERVE_ISA {

// Replaces each of the output patch's staged sums that is not finite. The others keep their bits.
// `weight` is the layer's own: [output][channel][tap].
void redo_directly(const View& src, const Geometry& geometry, const float* weight,
                   const Patch& patch, Staged sums);

}  // namespace convserve::CONVSERVE_ISA
