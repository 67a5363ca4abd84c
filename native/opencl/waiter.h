#pragma once

#include <chrono>

#include "api.h"

namespace convserve::opencl {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

// Waits for one recurring piece of work without burning a core.
//
// NVIDIA's and Intel's GPU drivers spin while they wait. For them this sleeps, and asks most
// often around the time that the same work took before.
class Waiter {
 public:
  explicit Waiter(bool driver_spins) : driver_spins_(driver_spins) {}

  // The event's queue must have been flushed.
  void wait(const Event& event);

 private:
  bool driver_spins_;
  Seconds expected_{0};
};

}  // namespace convserve::opencl
