// The compute threads that all of a device's workers share.
#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <vector>

#include "runtime/affinity.h"
#include "runtime/float_mode.h"
#include "runtime/registry.h"

namespace convserve {

using Clock = std::chrono::steady_clock;

struct Job {
  KernelFunction function;
  const void* arguments;
  Int tasks;
  std::byte* scratch;
  Int scratch_per_thread;
  std::atomic<bool>* overflowed;  // is set if a task's arithmetic overflows
};

// Lets another thread end a run between two tasks.
struct Interrupt {
  std::atomic<bool> raised{false};
};

class Workers;

// `threads` counts the caller, who works too. Callers take turns, so that no more than
// `threads` compute at once for longer than a brief run.
class ThreadPool {
 public:
  ThreadPool(int threads, std::vector<int> cores);
  ~ThreadPool();

  // The right to run jobs, granted in order of arrival. Once it has lasted a while, it is
  // given up between two tasks to whoever waits, and taken again after them.
  class Turn {
   public:
    // A `brief` caller does not wait for a busy pool, but works alone beside it.
    Turn(ThreadPool& pool, const Interrupt& interrupt, bool brief);
    ~Turn();
    Turn(const Turn&) = delete;

    // Returns when every task is done or the interrupt is raised, with the time spent working.
    Clock::duration run(const Job& job);

   private:
    void give_way();

    Workers& workers_;
    const Interrupt& interrupt_;
    HeldToCores held_;
    FlushToZero flushing_;
    bool alone_ = false;
  };

 private:
  Workers& workers();

  const int threads_;
  const std::vector<int> cores_;
  std::atomic<Workers*> workers_;
};

}  // namespace convserve
