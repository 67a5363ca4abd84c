#include "moves.h"

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <utility>

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

namespace convserve::opencl {

#if defined(__x86_64__) || defined(__aarch64__)
namespace {

#if defined(__x86_64__)
#define VECTORISED [[gnu::target("avx,f16c")]]
using Vector = __m128i;

// Every processor with AVX2 has F16C, which older Clang cannot ask about.
bool has_vectors() { return __builtin_cpu_supports("avx2"); }

VECTORISED Vector narrowed(const std::byte* from) {
  return _mm256_cvtps_ph(_mm256_loadu_ps(reinterpret_cast<const float*>(from)), 0);
}

VECTORISED Vector widened(const std::byte* from) {
  return _mm_castps_si128(_mm_cvtph_ps(_mm_loadu_si64(from)));
}

void stream(Vector* to, Vector value) { _mm_stream_si128(to, value); }
void end_streaming() { _mm_sfence(); }
#else
#define VECTORISED
using Vector = uint8x16_t;

bool has_vectors() { return true; }

Vector narrowed(const std::byte* from) {
  const float* values = reinterpret_cast<const float*>(from);
  const float16x4_t low = vcvt_f16_f32(vld1q_f32(values));
  return vreinterpretq_u8_f16(vcvt_high_f16_f32(low, vld1q_f32(values + 4)));
}

Vector widened(const std::byte* from) {
  const uint8x8_t halves = vld1_u8(reinterpret_cast<const uint8_t*>(from));
  return vreinterpretq_u8_f32(vcvt_f32_f16(vreinterpret_f16_u8(halves)));
}

// Arm cores notice a stream of whole lines by themselves.
void stream(Vector* to, Vector value) { *to = value; }
void end_streaming() {}
#endif

Vector unchanged(const std::byte* from) {
  Vector value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

// Writes `size` bytes. `make` reads kReads bytes for each vector.
template <Vector (*make)(const std::byte*), size_t kReads>
VECTORISED void fill(const std::byte* from, std::byte* to, size_t size, bool past_caches) {
  constexpr size_t kWrites = sizeof(Vector);
  const size_t head = std::min(size, -reinterpret_cast<uintptr_t>(to) % kWrites);
  const size_t tail = (size - head) % kWrites;
  for (const auto& [at, count] : {std::pair{size_t{0}, head}, std::pair{size - tail, tail}}) {
    std::byte padded[kReads] = {};
    std::memcpy(padded, from + at * kReads / kWrites, count * kReads / kWrites);
    const Vector value = make(padded);
    std::memcpy(to + at, &value, count);
  }
  from += head * kReads / kWrites;
  Vector* vectors = reinterpret_cast<Vector*>(to + head);
  const size_t count = (size - head) / kWrites;
  if (past_caches) {
    for (size_t index = 0; index < count; ++index)
      stream(vectors + index, make(from + index * kReads));
    end_streaming();
  } else {
    for (size_t index = 0; index < count; ++index) vectors[index] = make(from + index * kReads);
  }
}

}  // namespace

bool converts_halves() { return has_vectors(); }

void move(const Piece& it, bool past_caches) {
  if (it.change == Piece::kNarrow)
    fill<narrowed, 32>(it.from, it.to, it.size, past_caches);
  else if (it.change == Piece::kWiden)
    fill<widened, 8>(it.from, it.to, it.array_size(), past_caches);
  else if (past_caches && has_vectors())
    fill<unchanged, 16>(it.from, it.to, it.size, true);
  else
    std::memcpy(it.to, it.from, it.size);
}
#else
bool converts_halves() { return false; }
void move(const Piece& it, bool) { std::memcpy(it.to, it.from, it.size); }
#endif

}  // namespace convserve::opencl
