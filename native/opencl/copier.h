#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <future>
#include <span>
#include <vector>

#include "moves.h"

namespace convserve::opencl {

// Copies pieces, roughly in order. One core is several times slower than the bus, so a long copy
// gets helper threads. They never call the driver.
class Copier {
 public:
  Copier(std::span<const Piece> pieces, size_t most_threads);
  ~Copier();  // after which no piece is touched

  bool has_helpers() const { return !helpers_.empty(); }

  // Lets the first `count` pieces be copied.
  void release(size_t count);

  // Copies released pieces until this one is done.
  void finish(size_t index);

 private:
  void help();
  bool copy_next(uint32_t released);

  std::span<const Piece> pieces_;
  bool long_ = false;
  std::vector<std::atomic<int>> done_;
  std::atomic<uint32_t> next_{0}, released_{0};  // of the size that the kernel can wait on
  std::vector<std::future<void>> helpers_;
};

}  // namespace convserve::opencl
