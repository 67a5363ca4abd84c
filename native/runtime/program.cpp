#include "runtime/program.h"

#include <algorithm>
#include <bit>
#include <stdexcept>

namespace convserve {

// A run this short is over sooner on one thread than a busy pool could give way to it.
constexpr double kBriefSeconds = 250e-6;

static_assert(sizeof(void*) == sizeof(std::uint64_t), "every kernel argument is eight bytes");

std::vector<std::uint64_t> as_words(const Kernel& kernel, const std::vector<Argument>& arguments) {
  if (arguments.size() * sizeof(std::uint64_t) != kernel.argument_bytes) {
    throw std::invalid_argument("wrong number of kernel arguments");
  }
  std::vector<std::uint64_t> words;
  words.reserve(arguments.size());
  for (const Argument& argument : arguments) {
    const double* real = std::get_if<double>(&argument);
    const Int* whole = std::get_if<Int>(&argument);
    words.push_back(real ? std::bit_cast<std::uint64_t>(*real) : whole ? *whole : 64);
  }
  return words;
}

void Program::add(const Kernel& kernel, const std::vector<Argument>& arguments, Int tasks,
                  Int scratch_offset, Int scratch_per_thread) {
  const std::vector<std::uint64_t> words = as_words(kernel, arguments);
  launches_.push_back({kernel.run, words_.size(), tasks, scratch_offset, scratch_per_thread});
  for (std::size_t i = 0; i < words.size(); ++i) {
    if (const Place* place = std::get_if<Place>(&arguments[i])) {
      pointers_.emplace_back(words_.size() + i, *place);
    }
  }
  words_.insert(words_.end(), words.begin(), words.end());
}

void Program::bind(std::span<std::byte* const> buffers) {
  arena_ = buffers[0];
  for (const auto& [word, place] : pointers_) {
    if (std::byte* buffer = buffers[place.first]) {
      words_[word] = reinterpret_cast<std::uint64_t>(buffer + place.second);
    }
  }
}

double Program::run(ThreadPool& pool, const Interrupt& interrupt, Int repeats,
                    std::vector<double>* times) {
  ThreadPool::Turn turn(pool, interrupt, repeats == 1 && least_seconds_ < kBriefSeconds);
  double total = 0;
  overflowed_ = false;
  for (Int repeat = 0; repeat < repeats; ++repeat) {
    for (const Launch& launch : launches_) {
      if (interrupt.raised) return total;
      const auto worked =
          turn.run({launch.function, words_.data() + launch.first_word, launch.tasks,
                    arena_ + launch.scratch_offset, launch.scratch_per_thread, &overflowed_});
      const double seconds = std::chrono::duration<double>(worked).count();
      total += seconds;
      if (times) times->push_back(seconds);
    }
  }
  if (repeats == 1 && !interrupt.raised) least_seconds_ = std::min(least_seconds_, total);
  return total;
}

}  // namespace convserve
