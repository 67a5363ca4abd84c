#include "runtime/pool.h"

#include <pthread.h>

#include <algorithm>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <thread>

#include "runtime/core.h"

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

// One thread's stretch of work on a job.
class Shift {
 public:
  explicit Shift(const Job& job) : overflowed_(*job.overflowed) {
    identify_core();
    take_overflow();
  }

  ~Shift() {
    if (take_overflow()) overflowed_ = true;
  }

 private:
  std::atomic<bool>& overflowed_;
};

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
          const FlushToZero flushing;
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
    turn_began_ = Clock::now();
  }

  void pass_turn() {
    ++serving_;
    turn_passed_.notify();
  }

  bool is_taken() const { return tickets_ != serving_; }

  bool turn_is_over() const {
    const auto queued = tickets_.load(std::memory_order_relaxed) - serving_;
    return queued > 1 && Clock::now() - turn_began_ >= kTurn;
  }

  // Each thread's next task and the end of its share.
  using Progress = std::vector<std::pair<Int, Int>>;

  // Starts the job, or goes on from `progress`. That is left empty once every task is done.
  void run(const Job& job, const Interrupt& interrupt, Progress& progress) {
    const Int threads = static_cast<Int>(shares_.size());
    job_ = job;
    interrupt_ = &interrupt;
    for (Int thread = 0; thread < threads; ++thread) {
      const auto [next, end] = progress.empty() ? std::pair(job.tasks * thread / threads,
                                                            job.tasks * (thread + 1) / threads)
                                                : progress[thread];
      shares_[thread].next.store(next, std::memory_order_relaxed);
      shares_[thread].end = end;
    }
    if (threads == 1) {
      work(0);
    } else {
      state_ += kNextJob + kOpen;
      posted_.notify();
      work(0);
      // A helper that has not joined by now is asleep or descheduled, and is not waited for.
      state_ -= kOpen;
      left_.wait([&] { return state_ % kOpen == 0; });
    }
    progress.clear();
    const auto unfinished = [](const Share& share) { return share.next < share.end; };
    if (std::ranges::any_of(shares_, unfinished)) {
      for (const Share& share : shares_) progress.emplace_back(share.next, share.end);
    }
  }

  static void run_task(const Job& job, Int task, Int thread) {
    const Int bytes = job.scratch_per_thread;
    job.function(job.arguments, {task, job.scratch + thread * bytes, bytes});
  }

 private:
  // `state_` holds the job's number, whether helpers may still join, and how many have.
  static constexpr std::uint64_t kOpen = 1 << 20, kNextJob = 2 * kOpen;

  // A thread starts on the same part of every job, whose data its cache is likely to hold.
  struct alignas(128) Share {
    std::atomic<Int> next;
    Int end;
  };

  bool must_pause() const {
    return interrupt_->raised.load(std::memory_order_relaxed) || turn_is_over();
  }

  // Its own share, then what is left of the others', so that slow cores do less.
  void work(std::size_t thread) {
    const Shift shift(job_);
    for (std::size_t i = 0; i < shares_.size(); ++i) {
      Share& share = shares_[(thread + i) % shares_.size()];
      while (share.next.load(std::memory_order_relaxed) < share.end) {
        const Int task = share.next.fetch_add(1, std::memory_order_relaxed);
        if (task >= share.end) break;
        run_task(job_, task, static_cast<Int>(thread));
        if (must_pause()) return;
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
  const Interrupt* interrupt_ = nullptr;
  Clock::time_point turn_began_;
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

ThreadPool::Turn::Turn(ThreadPool& pool, const Interrupt& interrupt, bool brief)
    : workers_(pool.workers()), interrupt_(interrupt), held_(pool.cores_) {
  alone_ = brief && workers_.is_taken();
  if (!alone_) workers_.take_turn();
}

ThreadPool::Turn::~Turn() {
  if (!alone_) workers_.pass_turn();
}

Clock::duration ThreadPool::Turn::run(const Job& job) {
  Clock::duration worked{};
  Workers::Progress progress;
  do {
    give_way();
    const auto start = Clock::now();
    if (alone_ || job.tasks == 1) {
      const Shift shift(job);
      for (Int task = 0; task < job.tasks; ++task) Workers::run_task(job, task, 0);
    } else {
      workers_.run(job, interrupt_, progress);
    }
    worked += Clock::now() - start;
  } while (!progress.empty() && !interrupt_.raised);
  return worked;
}

void ThreadPool::Turn::give_way() {
  if (alone_ || !workers_.turn_is_over()) return;
  workers_.pass_turn();
  workers_.take_turn();
}

}  // namespace convserve
