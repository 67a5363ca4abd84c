#include "replay.h"

#include <algorithm>

#include "copier.h"
#include "opencl_api.h"

namespace convserve::opencl {
namespace {

// Copies through pinned memory go in pieces, so that the host's copy overlaps the transfer.
constexpr size_t kPiece = 512 << 10;

bool fits(const Parts& parts, const Port& port) {
  size_t size = 0;
  for (const Bytes part : parts) size += part.size();
  return size == port.array_size() && (port.pinned || parts.size() == 1);
}

double lap(Clock::time_point& since) {
  const auto before = std::exchange(since, Clock::now());
  return Seconds(since - before).count();
}

}  // namespace

// One pass over the queue. However it ends, the device has then let go of the caller's arrays.
class Replay::Call {
 public:
  Call(Replay& replay, Handle queue, std::span<const Parts> arrays)
      : replay_(replay),
        api_(*replay.api_),
        queue_(queue),
        arrays_(arrays),
        borrowed_(arrays.size()) {
    if (!std::ranges::equal(arrays, replay.ports_, fits))
      throw std::invalid_argument("the arrays are not the plan's, in number or in size");
    for (size_t port = 0; port < arrays.size(); ++port) bind(port);
  }

  ~Call() {
    try {
      if (std::uncaught_exceptions()) api_.finish(queue_);
    } catch (const DriverError&) {  // the first error is on its way, and names the cause
    }
  }

  void upload() {
    for (size_t index = 0; index < replay_.input_count_; ++index) {
      const Port& port = replay_.ports_[index];
      if (port.pinned)
        upload_in_pieces(port, arrays_[index]);
      else if (!borrowed_[index])
        api_.write(queue_, port.buffer, 0, port.size, arrays_[index][0].data(), /*blocking=*/true);
    }
  }

  void fetch_flag() {
    if (const auto& flag = replay_.flag_)
      flag_arrived_ = api_.read(queue_, flag->buffer, 0, sizeof(int32_t), flag->pinned);
  }

  void start_download() {
    fetch_flag();
    for (size_t index = replay_.input_count_; index < arrays_.size(); ++index) {
      const Port& port = replay_.ports_[index];
      const Bytes array = arrays_[index][0];
      if (port.pinned) {
        for (const Piece& it : pieces_of(port, arrays_[index], /*is_input=*/false)) {
          const size_t at = it.from - port.pinned;
          pieces_.push_back(it);
          pieces_arrived_.push_back(api_.read(queue_, port.buffer, at, it.size, port.pinned + at));
        }
      } else if (!borrowed_[index]) {
        arrays_arrived_.push_back(api_.read(queue_, port.buffer, 0, port.size, array.data()));
      } else if (!port.importer) {  // imported memory cannot be mapped, and is kept coherent
        arrays_arrived_.push_back(publish(queue_, borrowed_[index].get(), port.size));
      }
    }
    api_.flush(queue_);
    copier_.emplace(pieces_, replay_.copy_threads_);  // its threads start while the device works
  }

  void finish_download() {
    for (const auto& it : arrays_arrived_) replay_.copy_waiter_.wait(*it);
    Copier& copier = *copier_;
    for (size_t index = 0; index < pieces_.size(); ++index) {
      replay_.copy_waiter_.wait(*pieces_arrived_[index]);
      copier.release(index + 1);
      if (!copier.has_helpers()) copier.finish(index);
    }
    for (size_t index = 0; index < pieces_.size(); ++index) copier.finish(index);
    // It was queued ahead of the outputs, so this seldom waits.
    if (flag_arrived_) flag_arrived_->wait();
  }

 private:
  static std::vector<Piece> pieces_of(const Port& port, const Parts& parts, bool is_input) {
    const auto change = !port.halved ? Piece::kNone : is_input ? Piece::kNarrow : Piece::kWiden;
    const size_t ratio = port.halved ? 2 : 1;
    std::vector<Piece> pieces;
    std::byte* pinned = port.pinned;
    for (const Bytes part : parts) {
      for (size_t at = 0; at < part.size(); at += ratio * kPiece) {
        const size_t size = std::min(kPiece, (part.size() - at) / ratio);
        pieces.push_back(
            {is_input ? &part[at] : pinned, is_input ? pinned : &part[at], size, change});
        pinned += size;
      }
    }
    return pieces;
  }

  void upload_in_pieces(const Port& port, const Parts& array) {
    const std::vector<Piece> pieces = pieces_of(port, array, /*is_input=*/true);
    Copier copier(pieces, replay_.copy_threads_);
    copier.release(pieces.size());
    size_t sent = 0, copied = 0;
    for (size_t index = 0; index < pieces.size(); ++index) {
      copier.finish(index);
      copied += pieces[index].size;
      const bool is_last = index + 1 == pieces.size();
      if (!is_last && copied - sent < kPiece) continue;  // small parts share a transfer
      api_.write(queue_, port.buffer, sent, copied - sent, port.pinned + sent, /*blocking=*/false);
      sent = copied;
      if (!is_last) api_.flush(queue_);
    }
  }

  // Null if the array must be copied.
  Handle borrow(const Port& port, void* data, bool is_input) const {
    if (!port.borrow_alignment || reinterpret_cast<uintptr_t>(data) % port.borrow_alignment)
      return nullptr;
    const uint64_t access = is_input ? kMemReadOnly : kMemReadWrite;
    int32_t code = 0;
    // An import fails, for one, when another call has imported a part of the same page.
    if (port.importer) return port.importer(api_.context, access, nullptr, data, port.size, &code);
    Handle buffer = clCreateBuffer(api_.context, access | kMemUseHostPtr, port.size, data, &code);
    check(code, "clCreateBuffer");
    return buffer;
  }

  // Points the kernels at the caller's array if the device can use it in place.
  void bind(size_t index) {
    const Port& port = replay_.ports_[index];
    borrowed_[index].reset(borrow(port, arrays_[index][0].data(), index < replay_.input_count_));
    Handle buffer = borrowed_[index] ? borrowed_[index].get() : port.buffer;
    if (borrowed_[index]) replay_.displaced_[index] = true;
    if (!replay_.displaced_[index]) return;
    for (const auto& [kernel, argument] : port.uses) {
      check(clSetKernelArg(kernel, argument, sizeof buffer, &buffer), "clSetKernelArg");
    }
    replay_.displaced_[index] = buffer != port.buffer;
  }

  Replay& replay_;
  const Api& api_;
  Handle queue_;
  std::span<const Parts> arrays_;
  std::vector<Buffer> borrowed_;
  std::vector<Piece> pieces_;  // of the outputs
  std::vector<std::unique_ptr<Event>> pieces_arrived_, arrays_arrived_;
  std::unique_ptr<Event> flag_arrived_;
  std::optional<Copier> copier_;
};

Replay::Replay(std::shared_ptr<Api> api, bool driver_spins, size_t copy_threads, Pacing pacing,
               std::vector<Launch> launches, std::vector<Port> ports, size_t input_count,
               std::optional<Flag> flag)
    : api_(std::move(api)),
      driver_spins_(driver_spins),
      copy_threads_(copy_threads),
      pacing_(pacing),
      launches_(std::move(launches)),
      slices_(slices_of(*api_, launches_, pacing.slice_seconds)),
      ports_(std::move(ports)),
      input_count_(input_count),
      flag_(flag),
      displaced_(ports_.size()),
      slice_waiter_(driver_spins),
      compute_waiter_(driver_spins),
      copy_waiter_(driver_spins) {
  if (launches_.empty()) throw std::invalid_argument("the plan launches nothing");
}

Replay::~Replay() {
  const Api::Scope scope(*api_);
  slices_.clear();
}

Timings Replay::run(Handle queue, std::span<const Parts> arrays, Timer timer,
                    const Interrupt& interrupt) {
  const Api::Scope scope(*api_);
  Timings timings{};
  auto since = Clock::now();
  Call call(*this, queue, arrays);
  call.upload();
  timings.upload = lap(since);
  Feeder feeder(*api_, queue, pacing_.job_limit, slice_waiter_);
  if (timer != Timer::kNone) timings.kernels.resize(launches_.back().position + 1);
  std::vector<Slice> singles;
  if (timer == Timer::kHost) {
    singles = slices_of(*api_, launches_, 0.0);
    api_->finish(queue);
  }
  for (const Slice& it : timer == Timer::kHost ? singles : slices_) {
    if (interrupt.raised) {
      call.fetch_flag();  // or the next call would be taken for the one that raised it
      feeder.finish(slice_waiter_);
      api_->finish(queue);
      return timings;
    }
    auto began = Clock::now();
    feeder.enqueue(it, 1, timer == Timer::kDevice);
    if (timer != Timer::kHost) continue;
    feeder.finish(slice_waiter_);
    timings.kernels[it.launches[0].position] += lap(began);
  }
  call.start_download();
  feeder.finish(compute_waiter_);
  timings.compute = lap(since);
  call.finish_download();
  timings.download = lap(since);
  if (timer != Timer::kDevice) return timings;
  for (const Slice& it : slices_) {
    for (size_t index = 0; index < it.launches.size(); ++index)
      timings.kernels[it.launches[index].position] += it.recording->seconds(index);
  }
  return timings;
}

double Replay::repeat(Handle queue, std::span<const Parts> arrays, size_t count, bool refill) {
  if (count == 0) return 0.0;
  const Api::Scope scope(*api_);
  Call call(*this, queue, arrays);
  if (refill) {
    call.upload();
    api_->finish(queue);
  }
  // A short plan goes as many rounds at a time as fill a slice.
  const double fitting = slices_.size() > 1 ? 1 : pacing_.slice_seconds / slices_[0].seconds;
  const size_t rounds = static_cast<size_t>(std::clamp<double>(fitting, 1, count));
  for (const Slice& it : slices_) it.recording->prepare(rounds);
  auto since = Clock::now();
  Feeder feeder(*api_, queue, pacing_.job_limit, slice_waiter_);
  for (size_t done = 0; done < count; done += rounds) {
    for (const Slice& it : slices_) feeder.enqueue(it, std::min(rounds, count - done), false);
  }
  Waiter waiter(driver_spins_);
  feeder.finish(waiter);
  return lap(since);
}

}  // namespace convserve::opencl
