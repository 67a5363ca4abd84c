// A Plan's launches on one queue: upload, enqueue, download. Python owns every handle given here.
#pragma once

#include <atomic>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "api.h"
#include "feeder.h"
#include "loader.h"
#include "waiter.h"

namespace convserve::opencl {

using Bytes = std::span<std::byte>;
// A port's array. An input that goes through pinned memory may be in parts, one for each call of a
// batch, which spares joining them first.
using Parts = std::vector<Bytes>;

// One of the call's inputs or outputs.
struct Port {
  Handle buffer;
  size_t size;
  bool halved;        // the caller's array holds floats, and `buffer` halves; only with `pinned`
  std::byte* pinned;  // host memory to copy through; null where the device shares the host's
  size_t borrow_alignment;  // an array aligned to this is used in place; 0 for never
  ImportMemory importer;    // how Mali takes an array in place; null on other devices
  std::vector<std::pair<Handle, uint32_t>> uses;  // kernel and argument

  size_t array_size() const { return halved ? 2 * size : size; }
};

// An int32 on the device that every run fetches along with its outputs.
struct Flag {
  Handle buffer;
  void* pinned;
};

struct Timings {
  double upload, compute, download;
  std::vector<double> kernels;
};

// Whose clock times each kernel. The device's needs a queue that profiles.
enum class Timer { kNone, kDevice, kHost };

// While it is raised, a run ends after the slices that the device already has.
struct Interrupt {
  std::atomic<bool> raised{false};
};

class Replay {
 public:
  Replay(std::shared_ptr<Api> api, bool driver_spins, size_t copy_threads, Pacing pacing,
         std::vector<Launch> launches, std::vector<Port> ports, size_t input_count,
         std::optional<Flag> flag);
  Replay(const Replay&) = delete;
  ~Replay();

  // `arrays` has one for each port, inputs first.
  Timings run(Handle queue, std::span<const Parts> arrays, Timer timer, const Interrupt& interrupt);

  // Seconds for `count` rounds of launches. With `refill` it first uploads the inputs again.
  double repeat(Handle queue, std::span<const Parts> arrays, size_t count, bool refill);

 private:
  class Call;

  std::shared_ptr<Api> api_;
  bool driver_spins_;
  size_t copy_threads_;
  Pacing pacing_;
  std::vector<Launch> launches_;
  std::vector<Slice> slices_;
  std::vector<Port> ports_;
  size_t input_count_;
  std::optional<Flag> flag_;
  std::vector<bool> displaced_;  // ports whose kernel arguments name a borrowed array
  Waiter slice_waiter_, compute_waiter_, copy_waiter_;
};

}  // namespace convserve::opencl
