#include "cuda_api.h"

namespace convserve::opencl {
namespace {

constexpr int kNotReady = 600;
constexpr unsigned kEventTimed = 0, kEventUntimed = 2;
// A graph starts later than a kernel inside one does. So a few launches that are repeated, as the
// tuner's are, go several rounds to a graph, and take the time that they would in a network.
constexpr size_t kFewLaunches = 8, kLongRounds = 10;

// CUDA_KERNEL_NODE_PARAMS_v1
struct KernelNode {
  Handle function;
  std::array<unsigned, 3> groups, items;
  unsigned local_bytes;
  void** arguments;
  void** extra;
};

struct Library {
  const std::function<uintptr_t(const char*)> address_of;  // only for the members below

  template <class... Parameters>
  using Function = int (*)(Parameters...);
#define DECLARE(name, ...) \
  const Function<__VA_ARGS__> name = reinterpret_cast<Function<__VA_ARGS__>>(address_of(#name))
  DECLARE(cuCtxPushCurrent_v2, Handle);
  DECLARE(cuCtxPopCurrent_v2, Handle*);
  DECLARE(cuGetErrorName, int, const char**);
  DECLARE(cuStreamSynchronize, Handle);
  DECLARE(cuMemcpyHtoDAsync_v2, uintptr_t, const void*, size_t, Handle);
  DECLARE(cuMemcpyDtoHAsync_v2, void*, uintptr_t, size_t, Handle);
  DECLARE(cuEventCreate, Handle*, unsigned);
  DECLARE(cuEventRecord, Handle, Handle);
  DECLARE(cuEventQuery, Handle);
  DECLARE(cuEventSynchronize, Handle);
  DECLARE(cuEventElapsedTime, float*, Handle, Handle);
  DECLARE(cuEventDestroy_v2, Handle);
  DECLARE(cuGraphCreate, Handle*, unsigned);
  DECLARE(cuGraphAddKernelNode, Handle*, Handle, const Handle*, size_t, const KernelNode*);
  DECLARE(cuGraphAddEventRecordNode, Handle*, Handle, const Handle*, size_t, Handle);
  DECLARE(cuGraphInstantiateWithFlags, Handle*, Handle, unsigned long long);
  DECLARE(cuGraphLaunch, Handle, Handle);
  DECLARE(cuGraphDestroy, Handle);
  DECLARE(cuGraphExecDestroy, Handle);
#undef DECLARE

  void check(int code, const char* what) const {
    if (code == 0) return;
    const char* name = nullptr;
    cuGetErrorName(code, &name);
    throw DriverError(std::string(what) + " failed with " + (name ? name : std::to_string(code)));
  }
};

struct Destroy {
  int (*function)(Handle) = nullptr;
  void operator()(Handle object) const { function(object); }
};
using Owned = std::unique_ptr<Object, Destroy>;

Owned new_event(const Library& cuda, unsigned flags) {
  Handle event = nullptr;
  cuda.check(cuda.cuEventCreate(&event, flags), "cuEventCreate");
  return Owned(event, {cuda.cuEventDestroy_v2});
}

class CudaEvent : public Event {
 public:
  CudaEvent(const Library& cuda, Handle stream)
      : cuda_(cuda), event_(new_event(cuda, kEventUntimed)) {
    cuda.check(cuda.cuEventRecord(event_.get(), stream), "cuEventRecord");
  }

  bool finished() const override {
    const int code = cuda_.cuEventQuery(event_.get());
    if (code != kNotReady) cuda_.check(code, "a command on the device");
    return code != kNotReady;
  }

  void wait() const override {
    cuda_.check(cuda_.cuEventSynchronize(event_.get()), "a command on the device");
  }

 private:
  const Library& cuda_;
  Owned event_;
};

class Graphs : public Recording {
 public:
  Graphs(const Library& cuda, std::span<const Launch> launches)
      : cuda_(cuda), launches_(launches) {}

  void prepare(size_t rounds) override {
    if (!single_) single_ = build(1, {});
    if (!long_ && rounds >= kLongRounds && launches_.size() <= kFewLaunches)
      long_ = build(kLongRounds, {});
  }

  std::unique_ptr<Event> enqueue(Handle stream, size_t rounds, bool timed) override {
    if (timed) {
      while (marks_.size() <= launches_.size()) marks_.push_back(new_event(cuda_, kEventTimed));
      if (!timed_) timed_ = build(1, marks_);
      launch(timed_, stream);
    } else {
      prepare(rounds);
      for (; long_ && rounds >= kLongRounds; rounds -= kLongRounds) launch(long_, stream);
      while (rounds--) launch(single_, stream);
    }
    return std::make_unique<CudaEvent>(cuda_, stream);
  }

  double seconds(size_t index) const override {
    float milliseconds = 0;
    cuda_.check(
        cuda_.cuEventElapsedTime(&milliseconds, marks_[index].get(), marks_[index + 1].get()),
        "timing");
    return milliseconds * 1e-3;
  }

 private:
  void launch(const Owned& graph, Handle stream) const {
    cuda_.check(cuda_.cuGraphLaunch(graph.get(), stream), "cuGraphLaunch");
  }

  // A chain, in which `marks` stand before each launch and after the last.
  Owned build(size_t rounds, std::span<const Owned> marks) const {
    Handle graph = nullptr, last = nullptr, runnable = nullptr;
    cuda_.check(cuda_.cuGraphCreate(&graph, 0), "cuGraphCreate");
    const Owned held(graph, {cuda_.cuGraphDestroy});
    const auto append = [&](auto add, auto what, const char* name) {
      const Handle before = last;
      cuda_.check(add(&last, graph, before ? &before : nullptr, before != nullptr, what), name);
    };
    const auto mark = [&](size_t index) {
      if (!marks.empty()) append(cuda_.cuGraphAddEventRecordNode, marks[index].get(), "timing");
    };
    for (size_t index = 0; index < rounds * launches_.size(); ++index) {
      const Launch& it = launches_[index % launches_.size()];
      // Each takes the start of its 64 bits, which on a little-endian host is the value.
      std::vector<uint64_t> values(it.offset.begin(), it.offset.end());
      values.insert(values.end(), it.arguments.begin(), it.arguments.end());
      std::vector<void*> arguments;
      for (uint64_t& value : values) arguments.push_back(&value);
      KernelNode node{it.kernel, {}, {}, it.local_bytes, arguments.data(), nullptr};
      for (size_t axis = 0; axis < 3; ++axis) {
        node.items[axis] = static_cast<unsigned>(it.local[axis]);
        node.groups[axis] = static_cast<unsigned>(it.grid[axis] / it.local[axis]);
      }
      mark(index);
      append(cuda_.cuGraphAddKernelNode, &node, it.name.c_str());
    }
    mark(launches_.size());
    cuda_.check(cuda_.cuGraphInstantiateWithFlags(&runnable, graph, 0), "cuGraphInstantiate");
    return Owned(runnable, {cuda_.cuGraphExecDestroy});
  }

  const Library& cuda_;
  std::span<const Launch> launches_;
  std::vector<Owned> marks_;
  Owned single_, long_, timed_;  // each is built when first wanted
};

class CudaApi : public Api {
 public:
  CudaApi(Handle its_context, const std::function<uintptr_t(const char*)>& address_of)
      : Api(its_context), cuda_{address_of} {}

  std::unique_ptr<Recording> record(std::span<const Launch> launches) const override {
    return std::make_unique<Graphs>(cuda_, launches);
  }

  void write(Handle stream, Handle buffer, size_t at, size_t size, const void* from,
             bool blocking) const override {
    cuda_.check(cuda_.cuMemcpyHtoDAsync_v2(address(buffer, at), from, size, stream), "the upload");
    if (blocking) finish(stream);
  }

  std::unique_ptr<Event> read(Handle stream, Handle buffer, size_t at, size_t size,
                              void* to) const override {
    cuda_.check(cuda_.cuMemcpyDtoHAsync_v2(to, address(buffer, at), size, stream), "the download");
    return std::make_unique<CudaEvent>(cuda_, stream);
  }

  void flush(Handle) const override {}  // CUDA holds nothing back

  void finish(Handle stream) const override {
    cuda_.check(cuda_.cuStreamSynchronize(stream), "a command on the device");
  }

 private:
  static uintptr_t address(Handle buffer, size_t at) {
    return reinterpret_cast<uintptr_t>(buffer) + at;
  }

  // If these fail, so does every call between them.
  void enter() const override { cuda_.cuCtxPushCurrent_v2(context); }
  void leave() const override {
    Handle left = nullptr;
    cuda_.cuCtxPopCurrent_v2(&left);
  }

  Library cuda_;
};

}  // namespace

std::shared_ptr<Api> cuda_api(Handle context,
                              const std::function<uintptr_t(const char*)>& address_of) {
  return std::make_shared<CudaApi>(context, address_of);
}

}  // namespace convserve::opencl
