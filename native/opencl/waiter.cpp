#include "waiter.h"

#include <algorithm>
#include <thread>

namespace convserve::opencl {
namespace {

// A sleep can end this late: Linux's timer slack, and a core's waking from a deep idle state.
constexpr Seconds kOversleep{200e-6};
constexpr Seconds kLongestNap{1e-3};

}  // namespace

void Waiter::wait(const Event& event) {
  if (!driver_spins_) return event.wait();
  const auto start = Clock::now();
  Seconds unfinished{0};
  while (!event.finished()) {
    unfinished = Clock::now() - start;
    const Seconds left = expected_ - unfinished;
    if (std::chrono::abs(left) < kOversleep) continue;
    // Once it is late, naps grow with the delay, and so add at most a few percent to it.
    const Seconds nap = left > Seconds{0} ? left / 2 : -left / 32;
    std::this_thread::sleep_for(std::min(nap, kLongestNap));
  }
  // It follows a slow run only a little, or one stall would make the next calls oversleep.
  expected_ = std::min(unfinished, 1.25 * expected_ + kOversleep);
}

}  // namespace convserve::opencl
