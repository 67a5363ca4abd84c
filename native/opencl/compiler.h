#pragma once

#include "api.h"

namespace convserve::opencl {

// The binary of a program, for a context of one device. A DriverError carries the build log.
//
// On NVIDIA every call about a program waits for other threads' builds, and pyopencl would hold
// the GIL meanwhile.
std::string binary_of(Handle context, Handle device, const char* source, const char* flags);

}  // namespace convserve::opencl
