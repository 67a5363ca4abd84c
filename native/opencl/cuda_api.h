// Launches as CUDA graphs. NVIDIA's OpenCL takes some microseconds of the host for each kernel.
#pragma once

#include <functional>

#include "api.h"

namespace convserve::opencl {

// `address_of` finds a function of the driver's library by name, so a build needs no CUDA.
// Kernels take the slice's offset on each axis first, and then the Launch's arguments.
std::shared_ptr<Api> cuda_api(Handle context,
                              const std::function<uintptr_t(const char*)>& address_of);

}  // namespace convserve::opencl
