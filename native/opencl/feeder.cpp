#include "feeder.h"

#include <utility>

namespace convserve::opencl {
namespace {

// The kernel's timer ticks coarsely, so a job can be killed a little early.
constexpr double kSafeShare = 0.9;

}  // namespace

void Feeder::enqueue(const Launch& it, bool is_last, Event* wanted) {
  if (!began_) {
    if (queued_) check(clFlush(queue_), "clFlush");
    if (running_) wait(*running_, waiter_);
    began_ = Clock::now();
  }
  seconds_ += it.seconds;
  // Events cost time, so only the end of a slice gets one.
  const bool ends = is_last || seconds_ >= pacing_.slice_seconds;
  const bool shifted = it.offset != decltype(it.offset){};
  Handle event = nullptr;
  check(clEnqueueNDRangeKernel(queue_, it.kernel, 3, shifted ? it.offset.data() : nullptr,
                               it.grid.data(), it.local.data(), 0, nullptr,
                               ends || wanted ? &event : nullptr),
        it.name.c_str());
  if (wanted) wanted->reset(event);
  if (!ends) return;
  if (wanted) clRetainEvent(event);
  running_ = std::exchange(queued_, Slice{Event(event), *began_, &it});
  began_.reset();
  seconds_ = 0;
}

void Feeder::finish(Waiter& waiter) {
  check(clFlush(queue_), "clFlush");
  if (running_) wait(*running_, waiter_);
  if (queued_) wait(*queued_, waiter);
  running_.reset();
  queued_.reset();
}

void Feeder::wait(const Slice& slice, Waiter& waiter) const {
  waiter.wait(slice.end.get());
  const double seconds = Seconds(Clock::now() - slice.began).count();
  if (seconds < kSafeShare * pacing_.job_limit) return;
  const auto milliseconds = [](double it) { return std::to_string(int(it * 1e3)) + " ms"; };
  throw Overrun(slice.last->name + " took " + milliseconds(seconds) +
                ", and Linux kills a job on this GPU after " + milliseconds(pacing_.job_limit));
}

}  // namespace convserve::opencl
