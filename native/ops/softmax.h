// The part of a softmax that attention shares.
#pragma once

#include "common/kernel.h"

namespace convserve::CONVSERVE_ISA {

// Writes e^(x - the largest x) for a row of floats, and returns their sum. `to` may be `from`.
float exponentiate_row(const float* from, float* to, Int count);

}  // namespace convserve::CONVSERVE_ISA
