#include "feeder.h"

#include <utility>

namespace convserve::opencl {
namespace {

// The kernel's timer ticks coarsely, so a job can be killed a little early.
constexpr double kSafeShare = 0.9;

}  // namespace

std::vector<Slice> slices_of(const Api& api, std::span<const Launch> launches, double seconds) {
  std::vector<Slice> slices;
  while (!launches.empty()) {
    size_t count = 0;
    double sum = 0;
    do sum += launches[count++].seconds;
    while (count < launches.size() && sum < seconds);
    slices.push_back({launches.first(count), sum, api.record(launches.first(count))});
    launches = launches.subspan(count);
  }
  return slices;
}

void Feeder::enqueue(const Slice& slice, size_t rounds, bool timed) {
  if (queued_) api_.flush(queue_);
  if (running_) wait(*running_, waiter_);
  const auto began = Clock::now();
  Sent sent{slice.recording->enqueue(queue_, rounds, timed), began, &slice.launches.back()};
  running_ = std::exchange(queued_, std::move(sent));
}

void Feeder::finish(Waiter& waiter) {
  api_.flush(queue_);
  if (running_) wait(*running_, waiter_);
  if (queued_) wait(*queued_, waiter);
  running_.reset();
  queued_.reset();
}

void Feeder::wait(const Sent& sent, Waiter& waiter) const {
  waiter.wait(*sent.end);
  const double seconds = Seconds(Clock::now() - sent.began).count();
  if (seconds < kSafeShare * job_limit_) return;
  const auto milliseconds = [](double it) { return std::to_string(int(it * 1e3)) + " ms"; };
  throw Overrun(sent.last->name + " took " + milliseconds(seconds) +
                ", and Linux kills a job on this GPU after " + milliseconds(job_limit_));
}

}  // namespace convserve::opencl
