#include "runtime/pool.h"

#include <pthread.h>

#include <condition_variable>
#include <memory>
#include <mutex>
#include <thread>

namespace convserve {
namespace {

using namespace std::chrono_literals;

// Long enough to bridge two calls in a row; waking a sleeping core costs about a third of it.
constexpr auto kSpin = 150us;
// How long a caller keeps the pool while others wait.
constexpr auto kTurn = 2ms;

std::atomic<int> forks{0};
[[maybe_unused]] const int fork_hook = pthread_atfork(nullptr, nullptr, [] { ++forks; });

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

// A place to wait for a condition on atomics: a short spin, then sleep. It never yields, which
// on a busy core would give away a whole time slice.
class Signal {
 public:
  template <class Ready>
  void wait(Ready ready) {
    if (ready()) return;
    for (const auto until = Clock::now() + kSpin; Clock::now() < until;) {
      for (int i = 0; i < 64; ++i) {
        if (ready()) return;
        relax();
      }
    }
    std::unique_lock lock(mutex_);
    ++sleepers_;
    changed_.wait(lock, ready);
    --sleepers_;
  }

  void notify() {
    if (sleepers_ == 0) return;
    mutex_.lock();  // a sleeper between its last look and its sleep holds the mutex
    mutex_.unlock();
    changed_.notify_all();
  }

 private:
  std::atomic<int> sleepers_{0};
  std::mutex mutex_;
  std::condition_variable changed_;
};

}  // namespace

// The threads themselves. They do not exist in a forked child, which starts its own.
class Workers {
 public:
  Workers(int threads, const std::vector<int>& cores) : shares_(threads) {
    try {
      for (int thread = 1; thread < threads; ++thread) {
        helpers_.emplace_back([this, thread, cores] {
          const HeldToCores held(cores);
#if defined(__linux__)
          pthread_setname_np(pthread_self(), "convserve-cpu");
#endif
          serve(thread);
        });
      }
    } catch (...) {
      stop();
      throw;
    }
  }

  ~Workers() { stop(); }

  bool is_in_this_process() const { return forks_at_start_ == forks; }

  void take_turn() {
    const auto ticket = tickets_++;
    turn_passed_.wait([&] { return serving_ == ticket; });
  }

  void pass_turn() {
    ++serving_;
    turn_passed_.notify();
  }

  bool others_wait() const { return tickets_ - serving_ > 1; }

  void run(const Job& job) {
    const Int threads = static_cast<Int>(shares_.size());
    if (threads == 1 || job.tasks == 1) {
      for (Int task = 0; task < job.tasks; ++task) run_task(job, task, 0);
      return;
    }
    job_ = job;
    for (Int thread = 0; thread < threads; ++thread) {
      shares_[thread].next.store(job.tasks * thread / threads, std::memory_order_relaxed);
      shares_[thread].end = job.tasks * (thread + 1) / threads;
    }
    state_ += kNextJob + kOpen;
    posted_.notify();
    work(0);
    // A helper that has not joined by now is asleep or descheduled, and is not waited for.
    state_ -= kOpen;
    left_.wait([&] { return state_ % kOpen == 0; });
  }

 private:
  // `state_` holds the job's number, whether helpers may still join, and how many have.
  static constexpr std::uint64_t kOpen = 1 << 20, kNextJob = 2 * kOpen;

  // A thread starts on the same part of every job, whose data its cache is likely to hold.
  struct alignas(128) Share {
    std::atomic<Int> next;
    Int end;
  };

  static void run_task(const Job& job, Int task, Int thread) {
    const Int bytes = job.scratch_per_thread;
    job.function(job.arguments, {task, job.scratch + thread * bytes, bytes});
  }

  // Its own share, then what is left of the others', so that slow cores do less.
  void work(std::size_t thread) {
    for (std::size_t i = 0; i < shares_.size(); ++i) {
      Share& share = shares_[(thread + i) % shares_.size()];
      while (share.next.load(std::memory_order_relaxed) < share.end) {
        const Int task = share.next.fetch_add(1, std::memory_order_relaxed);
        if (task < share.end) run_task(job_, task, static_cast<Int>(thread));
      }
    }
  }

  void serve(int thread) {
    for (std::uint64_t seen = 0;;) {
      posted_.wait([&] { return state_ / kNextJob != seen || stopping_; });
      if (stopping_) return;
      std::uint64_t state = state_;
      while ((state & kOpen) && !state_.compare_exchange_weak(state, state + 1)) relax();
      seen = state / kNextJob;
      if (state & kOpen) {
        work(thread);
        --state_;
        left_.notify();
      }
    }
  }

  void stop() {
    stopping_ = true;
    posted_.notify();
    for (std::thread& helper : helpers_) helper.join();
  }

  const int forks_at_start_ = forks;
  std::vector<Share> shares_;
  std::vector<std::thread> helpers_;
  std::atomic<bool> stopping_{false};
  alignas(128) std::atomic<std::uint64_t> state_{0};
  Job job_{};
  alignas(128) std::atomic<std::uint64_t> tickets_{0}, serving_{0};
  Signal posted_, left_, turn_passed_;
};

ThreadPool::ThreadPool(int threads, std::vector<int> cores)
    : threads_(threads), cores_(std::move(cores)), workers_(new Workers(threads_, cores_)) {}

// A parent's threads can be neither joined nor unlocked in a child, so there they are abandoned.
ThreadPool::~ThreadPool() {
  if (workers_.load()->is_in_this_process()) delete workers_.load();
}

Workers& ThreadPool::workers() {
  Workers* current = workers_;
  if (current->is_in_this_process()) return *current;
  auto fresh = std::make_unique<Workers>(threads_, cores_);
  return workers_.compare_exchange_strong(current, fresh.get()) ? *fresh.release() : *current;
}

ThreadPool::Turn::Turn(ThreadPool& pool) : workers_(pool.workers()), held_(pool.cores_) {
  workers_.take_turn();
  began_ = Clock::now();
}

ThreadPool::Turn::~Turn() { workers_.pass_turn(); }

void ThreadPool::Turn::run(const Job& job) { workers_.run(job); }

void ThreadPool::Turn::give_way() {
  if (!workers_.others_wait() || Clock::now() - began_ < kTurn) return;
  workers_.pass_turn();
  workers_.take_turn();
  began_ = Clock::now();
}

}  // namespace convserve
