#include "copier.h"

#include <algorithm>

namespace convserve::opencl {
namespace {

constexpr size_t kThreadsShare = 1 << 20;  // less is not worth starting one for
constexpr size_t kLongCopy = 2 << 20;      // would not stay in a core's cache

}  // namespace

Copier::Copier(std::span<const Piece> pieces, size_t most_threads)
    : pieces_(pieces), done_(pieces.size()) {
  size_t size = 0;
  for (const Piece& it : pieces) size += it.array_size();
  long_ = size >= kLongCopy;
  const size_t threads = std::min(most_threads, size / kThreadsShare);
  // With either policy allowed, a process at its limit of threads gets no exception.
  for (size_t helper = 1; helper < threads; ++helper)
    helpers_.push_back(std::async(std::launch::async | std::launch::deferred, &Copier::help, this));
}

Copier::~Copier() {
  next_ = pieces_.size();
  release(pieces_.size());
  helpers_.clear();
}

void Copier::release(size_t count) {
  released_ = count;
  if (has_helpers()) released_.notify_all();
}

void Copier::finish(size_t index) {
  while (!done_[index])
    if (!copy_next(released_)) done_[index].wait(0);
}

void Copier::help() {
  while (next_ < pieces_.size()) {
    const uint32_t released = released_;
    if (!copy_next(released) && released < pieces_.size()) released_.wait(released);
  }
}

bool Copier::copy_next(uint32_t released) {
  uint32_t index = next_;
  do {
    if (index >= released) return false;
  } while (!next_.compare_exchange_weak(index, index + 1));
  move(pieces_[index], /*past_caches=*/long_);
  done_[index] = 1;
  done_[index].notify_one();
  return true;
}

}  // namespace convserve::opencl
