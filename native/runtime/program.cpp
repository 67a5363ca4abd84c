#include "runtime/program.h"

#include <bit>
#include <stdexcept>

namespace convserve {
namespace {

static_assert(sizeof(void*) == sizeof(std::uint64_t), "every kernel argument is eight bytes");

const Kernel& find_kernel(const std::string& isa, const std::string& name) {
  for (const Kernel* kernel = first_kernel(); kernel; kernel = kernel->next) {
    if (name == kernel->name && isa == kernel->isa->name) return *kernel;
  }
  throw std::invalid_argument("there is no " + isa + " kernel named " + name);
}

}  // namespace

void Program::add(const std::string& name, const std::vector<Argument>& arguments, Int tasks,
                  Int scratch_offset, Int scratch_per_thread) {
  const Kernel& kernel = find_kernel(isa_, name);
  const std::size_t expected = kernel.argument_bytes / sizeof(std::uint64_t);
  if (arguments.size() != expected) {
    throw std::invalid_argument("kernel " + name + " takes " + std::to_string(expected) +
                                " arguments, not " + std::to_string(arguments.size()));
  }
  launches_.push_back({kernel.function, words_.size(), tasks, scratch_offset, scratch_per_thread});
  for (const Argument& argument : arguments) {
    if (const Place* place = std::get_if<Place>(&argument)) {
      pointers_.emplace_back(words_.size(), *place);
      words_.push_back(0);
    } else if (const double* real = std::get_if<double>(&argument)) {
      words_.push_back(std::bit_cast<std::uint64_t>(*real));
    } else {
      words_.push_back(std::get<Int>(argument));
    }
  }
}

void Program::bind(std::span<std::byte* const> buffers) {
  arena_ = buffers[0];
  for (const auto& [word, place] : pointers_) {
    if (std::byte* buffer = buffers[place.first]) {
      words_[word] = reinterpret_cast<std::uint64_t>(buffer + place.second);
    }
  }
}

double Program::run(Pool& pool, Int repeats, std::vector<double>* times) {
  Pool::Turn turn(pool);
  double total = 0;
  for (Int repeat = 0; repeat < repeats; ++repeat) {
    for (const Launch& launch : launches_) {
      turn.give_way();
      const auto start = Clock::now();
      turn.run({launch.function, words_.data() + launch.first_word, launch.tasks,
                arena_ + launch.scratch_offset, launch.scratch_per_thread});
      const double seconds = std::chrono::duration<double>(Clock::now() - start).count();
      total += seconds;
      if (times) times->push_back(seconds);
    }
  }
  return total;
}

}  // namespace convserve
