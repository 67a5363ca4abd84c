// What a Replay asks of a driver: OpenCL's, or on an NVIDIA card CUDA's. Python owns every handle.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

namespace convserve::opencl {

struct Object;
using Handle = Object*;

struct DriverError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// A kernel's whole grid, or a slice of it.
struct Launch {
  Handle kernel;
  std::string name;
  std::array<size_t, 3> offset, grid, local;  // in work items
  double seconds;                             // modelled
  size_t position;                            // among the Plan's kernels
  // OpenCL's kernel objects hold these two themselves.
  std::vector<uint64_t> arguments;
  uint32_t local_bytes;
};

// The end of some work in a queue.
class Event {
 public:
  virtual ~Event() = default;
  virtual bool finished() const = 0;
  virtual void wait() const = 0;
};

// Launches that go to the device together. They must outlive it.
class Recording {
 public:
  virtual ~Recording() = default;

  // Does what would otherwise slow down the first such `enqueue`.
  virtual void prepare(size_t /*rounds*/) {}

  // So many rounds of them. Only a single round can be timed.
  virtual std::unique_ptr<Event> enqueue(Handle queue, size_t rounds, bool timed) = 0;

  // Of one launch in the timed round that has last finished.
  virtual double seconds(size_t index) const = 0;
};

class Api {
 public:
  explicit Api(Handle its_context) : context(its_context) {}
  virtual ~Api() = default;

  // Every other call, a Recording's and an Event's too, needs one of these on its thread.
  class Scope {
   public:
    explicit Scope(const Api& api) : api_(api) { api_.enter(); }
    Scope(const Scope&) = delete;
    ~Scope() { api_.leave(); }

   private:
    const Api& api_;
  };

  virtual std::unique_ptr<Recording> record(std::span<const Launch> launches) const = 0;
  virtual void write(Handle queue, Handle buffer, size_t at, size_t size, const void* from,
                     bool blocking) const = 0;
  virtual std::unique_ptr<Event> read(Handle queue, Handle buffer, size_t at, size_t size,
                                      void* to) const = 0;
  virtual void flush(Handle queue) const = 0;
  virtual void finish(Handle queue) const = 0;

  const Handle context;

 private:
  virtual void enter() const {}
  virtual void leave() const {}
};

}  // namespace convserve::opencl
