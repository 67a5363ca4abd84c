#include "halves.h"

#include <algorithm>
#include <cstdlib>

#if defined(__x86_64__)
#include <immintrin.h>
#define CONVERTING [[gnu::target("avx,f16c")]]
#elif defined(__aarch64__)
#include <arm_neon.h>
#define CONVERTING
#else
#define CONVERTING
#endif

namespace convserve::opencl {
namespace {

#if defined(__x86_64__)
constexpr size_t kLanes = 8;

CONVERTING void convert_vector(const float* from, uint16_t* to) {
  _mm_storeu_si128(reinterpret_cast<__m128i*>(to),
                   _mm256_cvtps_ph(_mm256_loadu_ps(from), _MM_FROUND_TO_NEAREST_INT));
}

CONVERTING void convert_vector(const uint16_t* from, float* to) {
  _mm256_storeu_ps(to, _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from))));
}
#elif defined(__aarch64__)
constexpr size_t kLanes = 4;

void convert_vector(const float* from, uint16_t* to) {
  vst1_u16(to, vreinterpret_u16_f16(vcvt_f16_f32(vld1q_f32(from))));
}

void convert_vector(const uint16_t* from, float* to) {
  vst1q_f32(to, vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(from))));
}
#else
constexpr size_t kLanes = 1;

void convert_vector(const void*, void*) { std::abort(); }
#endif

template <class From, class To>
CONVERTING void convert(const From* from, To* to, size_t count) {
  const size_t whole = count - count % kLanes;
  for (size_t at = 0; at < whole; at += kLanes) convert_vector(from + at, to + at);
  From rest[kLanes] = {};
  To converted[kLanes];
  std::copy(from + whole, from + count, rest);
  convert_vector(rest, converted);
  std::copy_n(converted, count - whole, to + whole);
}

}  // namespace

bool converts_halves() {
#if defined(__x86_64__)
  // Every processor with AVX2 has F16C, which older Clang cannot ask about.
  return __builtin_cpu_supports("avx2");
#else
  return kLanes > 1;
#endif
}

void narrow(const float* from, uint16_t* to, size_t count) { convert(from, to, count); }
void widen(const uint16_t* from, float* to, size_t count) { convert(from, to, count); }

}  // namespace convserve::opencl
