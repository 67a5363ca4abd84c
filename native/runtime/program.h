// A Plan's launches with their arguments laid out, run in one call.
#pragma once

#include <cstdint>
#include <span>
#include <utility>
#include <variant>
#include <vector>

#include "runtime/pool.h"

namespace convserve {

// Which of a run's buffers, the arena being the first, and a byte offset into it.
using Place = std::pair<std::size_t, Int>;
using Argument = std::variant<Int, double, Place>;

// As the kernel's struct, with each Place a pointer that is not null.
std::vector<std::uint64_t> as_words(const Kernel& kernel, const std::vector<Argument>& arguments);

class Program {
 public:
  void add(const Kernel& kernel, const std::vector<Argument>& arguments, Int tasks,
           Int scratch_offset, Int scratch_per_thread);

  // Points the launches at these buffers. Null leaves a buffer as it was.
  void bind(std::span<std::byte* const> buffers);

  // The seconds spent computing, which leave out waits for the pool. Each launch's own time
  // is appended to `times`, unless that is null. An interrupt leaves the outputs unfinished.
  double run(ThreadPool& pool, const Interrupt& interrupt, Int repeats, std::vector<double>* times);

  // Whether any result of the last run was too large for its type. Known on Arm only.
  bool overflowed() const { return overflowed_; }

 private:
  struct Launch {
    KernelFunction function;
    std::size_t first_word;
    Int tasks, scratch_offset, scratch_per_thread;
  };

  std::vector<Launch> launches_;
  std::vector<std::uint64_t> words_;  // each launch's arguments, as its kernel's struct
  std::vector<std::pair<std::size_t, Place>> pointers_;  // the words that `bind` fills
  std::byte* arena_ = nullptr;
  std::atomic<bool> overflowed_{false};
  double least_seconds_ = 1;  // of any whole run so far
};

}  // namespace convserve
