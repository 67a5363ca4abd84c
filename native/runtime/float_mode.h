#pragma once

#include <cstdint>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace convserve {

// While it lives, this thread takes subnormal floats as zero: on many processors each one costs
// a hundred cycles. Half-precision subnormals are not affected.
class FlushToZero {
 public:
  FlushToZero() : before_(read()) { write(before_ | kFlush); }
  ~FlushToZero() { write(before_); }
  FlushToZero(const FlushToZero&) = delete;

 private:
#if defined(__x86_64__)
  static constexpr std::uint64_t kFlush = 0x8040;  // MXCSR's FTZ and DAZ
  static std::uint64_t read() { return _mm_getcsr(); }
  static void write(std::uint64_t mode) { _mm_setcsr(static_cast<unsigned>(mode)); }
#elif defined(__aarch64__)
  static constexpr std::uint64_t kFlush = 1 << 24;  // FPCR's FZ
  static std::uint64_t read() {
    std::uint64_t mode;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
  }
  static void write(std::uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }
#else
  static constexpr std::uint64_t kFlush = 0;
  static std::uint64_t read() { return 0; }
  static void write(std::uint64_t) {}
#endif

  const std::uint64_t before_;
};

// Whether a result on this thread has been too large for its type since the last call. Only Arm
// processors compute in half precision, so others are not asked.
inline bool take_overflow() {
#if defined(__aarch64__)
  constexpr std::uint64_t kOverflow = 1 << 2;  // FPSR's OFC
  std::uint64_t status;
  asm volatile("mrs %0, fpsr" : "=r"(status) : : "memory");
  if (status & kOverflow) asm volatile("msr fpsr, %0" : : "r"(status & ~kOverflow) : "memory");
  return status & kOverflow;
#else
  return false;
#endif
}

}  // namespace convserve
