#include "opencl_api.h"

#include "loader.h"

namespace convserve::opencl {
namespace {

using EventHandle = std::unique_ptr<Object, Release<clReleaseEvent>>;

class OpenClEvent : public Event {
 public:
  explicit OpenClEvent(Handle event) : event_(event) {}

  bool finished() const override {
    int32_t status = 0;
    check(clGetEventInfo(event_.get(), kEventStatus, sizeof status, &status, nullptr),
          "clGetEventInfo");
    check(status, "a command on the device");
    return status == 0;
  }

  void wait() const override {
    const Handle event = event_.get();
    check(clWaitForEvents(1, &event), "a command on the device");
  }

 private:
  EventHandle event_;
};

// OpenCL 1.2 records nothing, so each launch is queued again.
class LaunchList : public Recording {
 public:
  explicit LaunchList(std::span<const Launch> launches) : launches_(launches) {}

  std::unique_ptr<Event> enqueue(Handle queue, size_t rounds, bool timed) override {
    events_.clear();
    Handle event = nullptr;
    while (rounds--) {
      for (const Launch& it : launches_) {
        // Events cost time, so only the last launch gets one for nothing else.
        const bool wanted = timed || (rounds == 0 && &it == &launches_.back());
        const bool shifted = it.offset != decltype(it.offset){};
        check(clEnqueueNDRangeKernel(queue, it.kernel, 3, shifted ? it.offset.data() : nullptr,
                                     it.grid.data(), it.local.data(), 0, nullptr,
                                     wanted ? &event : nullptr),
              it.name.c_str());
        if (timed) events_.emplace_back(event);
      }
    }
    if (timed) clRetainEvent(event);
    return std::make_unique<OpenClEvent>(event);
  }

  double seconds(size_t index) const override {
    const Handle event = events_[index].get();
    uint64_t start = 0, end = 0;
    check(clGetEventProfilingInfo(event, kProfilingStart, sizeof start, &start, nullptr), "timing");
    check(clGetEventProfilingInfo(event, kProfilingEnd, sizeof end, &end, nullptr), "timing");
    return end > start ? static_cast<double>(end - start) * 1e-9 : 0.0;
  }

 private:
  std::span<const Launch> launches_;
  std::vector<EventHandle> events_;
};

class OpenClApi : public Api {
 public:
  using Api::Api;

  std::unique_ptr<Recording> record(std::span<const Launch> launches) const override {
    return std::make_unique<LaunchList>(launches);
  }

  void write(Handle queue, Handle buffer, size_t at, size_t size, const void* from,
             bool blocking) const override {
    check(clEnqueueWriteBuffer(queue, buffer, blocking, at, size, from, 0, nullptr, nullptr),
          "the upload");
  }

  std::unique_ptr<Event> read(Handle queue, Handle buffer, size_t at, size_t size,
                              void* to) const override {
    Handle event = nullptr;
    check(clEnqueueReadBuffer(queue, buffer, false, at, size, to, 0, nullptr, &event),
          "the download");
    return std::make_unique<OpenClEvent>(event);
  }

  void flush(Handle queue) const override { check(clFlush(queue), "clFlush"); }
  void finish(Handle queue) const override { check(clFinish(queue), "clFinish"); }
};

}  // namespace

std::shared_ptr<Api> opencl_api(Handle context) { return std::make_shared<OpenClApi>(context); }

std::unique_ptr<Event> publish(Handle queue, Handle buffer, size_t size) {
  int32_t code = 0;
  void* mapped =
      clEnqueueMapBuffer(queue, buffer, false, kMapRead, 0, size, 0, nullptr, nullptr, &code);
  check(code, "clEnqueueMapBuffer");
  Handle event = nullptr;
  check(clEnqueueUnmapMemObject(queue, buffer, mapped, 0, nullptr, &event), "unmapping");
  return std::make_unique<OpenClEvent>(event);
}

}  // namespace convserve::opencl
