#pragma once

#include "api.h"

namespace convserve::opencl {

std::shared_ptr<Api> opencl_api(Handle context);

// Only mapping a borrowed array promises that the host sees what the device wrote to it.
std::unique_ptr<Event> publish(Handle queue, Handle buffer, size_t size);

}  // namespace convserve::opencl
