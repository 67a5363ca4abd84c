#pragma once

#include <array>
#include <cstddef>
#include <optional>
#include <string>

#include "driver.h"
#include "waiter.h"

namespace convserve::opencl {

// A kernel's whole grid, or a slice of it.
struct Launch {
  Handle kernel;  // with its arguments set
  std::string name;
  std::array<size_t, 3> offset, grid, local;
  double seconds;   // modelled
  size_t position;  // among the Plan's kernels
};

struct Pacing {
  double slice_seconds;  // of modelled work that goes to the device at a time
  double job_limit;      // seconds after which the kernel's driver kills a job; may be infinite
};

// Work took so long that it may have been killed, which Rusticl reports as success.
struct Overrun : DriverError {
  using DriverError::DriverError;
};

// Hands launches to a queue, at most two slices ahead of the device. Other queues' work then gets
// its turn between slices, and each wait shows whether a job can have reached the driver's limit.
class Feeder {
 public:
  Feeder(Handle queue, Pacing pacing, Waiter& waiter)
      : queue_(queue), pacing_(pacing), waiter_(waiter) {}

  // A launch that `finish` follows must be marked as the last. `event`, if given, gets its event.
  void enqueue(const Launch& launch, bool is_last, Event* event = nullptr);

  bool between_slices() const { return !began_; }

  // Flushes the queue, and waits for every launch.
  void finish(Waiter& waiter);

 private:
  struct Slice {
    Event end;
    Clock::time_point began;
    const Launch* last;
  };

  void wait(const Slice& slice, Waiter& waiter) const;

  Handle queue_;
  Pacing pacing_;
  Waiter& waiter_;
  std::optional<Slice> running_, queued_;
  std::optional<Clock::time_point> began_;  // of the slice that is being filled
  double seconds_ = 0;
};

}  // namespace convserve::opencl
