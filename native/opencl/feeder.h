#pragma once

#include <optional>

#include "api.h"
#include "waiter.h"

namespace convserve::opencl {

struct Pacing {
  double slice_seconds;  // of modelled work that goes to the device at a time
  double job_limit;      // seconds after which the kernel's driver kills a job; may be infinite
};

// Work took so long that it may have been killed, which Rusticl reports as success.
struct Overrun : DriverError {
  using DriverError::DriverError;
};

// Launches that follow one another, and go to the device together.
struct Slice {
  std::span<const Launch> launches;
  double seconds;  // modelled
  std::unique_ptr<Recording> recording;
};

// Each ends with the launch that brings it to `seconds`.
std::vector<Slice> slices_of(const Api& api, std::span<const Launch> launches, double seconds);

// Hands slices to a queue, at most two ahead of the device. Other queues' work then gets its turn
// between them, and each wait shows whether a job can have reached the driver's limit.
class Feeder {
 public:
  Feeder(const Api& api, Handle queue, double job_limit, Waiter& waiter)
      : api_(api), queue_(queue), job_limit_(job_limit), waiter_(waiter) {}

  void enqueue(const Slice& slice, size_t rounds, bool timed);

  // Flushes the queue, and waits for every slice.
  void finish(Waiter& waiter);

 private:
  struct Sent {
    std::unique_ptr<Event> end;
    Clock::time_point began;
    const Launch* last;
  };

  void wait(const Sent& sent, Waiter& waiter) const;

  const Api& api_;
  Handle queue_;
  double job_limit_;
  Waiter& waiter_;
  std::optional<Sent> running_, queued_;
};

}  // namespace convserve::opencl
