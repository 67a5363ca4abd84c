// Between floats and halves, with the processor's own instructions. Rounding is to nearest even.
#pragma once

#include <cstddef>
#include <cstdint>

namespace convserve::opencl {

// Whether this processor has them. If not, the other two must not be called.
bool converts_halves();

void narrow(const float* from, uint16_t* to, size_t count);
void widen(const uint16_t* from, float* to, size_t count);

}  // namespace convserve::opencl
