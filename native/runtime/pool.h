// The compute threads that all of a device's workers share.
#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <vector>

#include "runtime/affinity.h"
#include "runtime/registry.h"

namespace convserve {

using Clock = std::chrono::steady_clock;

struct Job {
  KernelFunction function;
  const void* arguments;
  Int tasks;
  std::byte* scratch;
  Int scratch_per_thread;
};

class Workers;

// `threads` counts the caller, who works too. Callers take turns, so that no more than
// `threads` ever compute at once.
class ThreadPool {
 public:
  ThreadPool(int threads, std::vector<int> cores);
  ~ThreadPool();

  // The right to run jobs, granted in order of arrival.
  class Turn {
   public:
    explicit Turn(ThreadPool& pool);
    ~Turn();
    Turn(const Turn&) = delete;

    // Returns when every task is done.
    void run(const Job& job);

    // Lets waiting callers go first once this turn has lasted a while.
    void give_way();

   private:
    Workers& workers_;
    HeldToCores held_;
    Clock::time_point began_;
  };

 private:
  Workers& workers();

  const int threads_;
  const std::vector<int> cores_;
  std::atomic<Workers*> workers_;
};

}  // namespace convserve
