// See simd.h.
#pragma once

// GCC 12 takes its own intrinsics' "undefined" operands for a mistake.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#if !defined(__clang__)
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop

namespace convserve::CONVSERVE_ISA {

using Vec = float __attribute__((vector_size(64)));
inline constexpr int kLanes = 16, kRegisters = 32;

CONVSERVE_INLINE Vec splat(float x) { return _mm512_set1_ps(x); }
CONVSERVE_INLINE Vec sqrt(Vec v) { return _mm512_sqrt_ps(v); }
CONVSERVE_INLINE Vec mul_add(Vec a, Vec b, Vec c) { return _mm512_fmadd_ps(a, b, c); }
// With a NaN these instructions return their second operand.
CONVSERVE_INLINE Vec at_least(Vec v, Vec low) { return _mm512_max_ps(low, v); }
CONVSERVE_INLINE Vec at_most(Vec v, Vec high) { return _mm512_min_ps(high, v); }

CONVSERVE_INLINE __mmask16 first_lanes(int count) { return (1u << count) - 1; }
CONVSERVE_INLINE Vec load(const float* p) { return _mm512_loadu_ps(p); }
CONVSERVE_INLINE void store(float* p, Vec v) { _mm512_storeu_ps(p, v); }
CONVSERVE_INLINE Vec load(const float* p, int count) {
  return _mm512_maskz_loadu_ps(first_lanes(count), p);
}
CONVSERVE_INLINE void store(float* p, Vec v, int count) {
  _mm512_mask_storeu_ps(p, first_lanes(count), v);
}

CONVSERVE_INLINE __m256i load_bits(const void* p) {
  return _mm256_loadu_si256(static_cast<const __m256i_u*>(p));
}
CONVSERVE_INLINE void store_bits(void* p, __m256i bits) {
  _mm256_storeu_si256(static_cast<__m256i_u*>(p), bits);
}

CONVSERVE_INLINE Vec load(const Half* p) { return _mm512_cvtph_ps(load_bits(p)); }
CONVSERVE_INLINE Vec load(const std::uint16_t* p) {
  return _mm512_cvtepi32_ps(_mm512_cvtepu16_epi32(load_bits(p)));
}
CONVSERVE_INLINE Vec load(const std::int16_t* p) {
  return _mm512_cvtepi32_ps(_mm512_cvtepi16_epi32(load_bits(p)));
}
CONVSERVE_INLINE Vec load(const std::uint8_t* p) {
  const __m128i bytes = _mm_loadu_si128(reinterpret_cast<const __m128i_u*>(p));
  return _mm512_cvtepi32_ps(_mm512_cvtepu8_epi32(bytes));
}
CONVSERVE_INLINE void store(Half* p, Vec v) {
  store_bits(p, _mm512_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT));
}
CONVSERVE_INLINE void store(std::uint16_t* p, Vec v) {
  store_bits(p, _mm512_cvtepi32_epi16(_mm512_cvtps_epi32(v)));
}
CONVSERVE_INLINE void store(std::int16_t* p, Vec v) {
  store_bits(p, _mm512_cvtepi32_epi16(_mm512_cvtps_epi32(v)));
}
CONVSERVE_INLINE void store(std::uint8_t* p, Vec v) {
  _mm_storeu_si128(reinterpret_cast<__m128i_u*>(p), _mm512_cvtepi32_epi8(_mm512_cvtps_epi32(v)));
}

// Lane i of the result is lane First + Step * i of a and b in a row.
template <int First, int Step>
CONVSERVE_INLINE Vec pick(Vec a, Vec b) {
  const __v16si lanes = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return _mm512_permutex2var_ps(a, (__m512i)(First + Step * lanes), b);
}

template <int First>
CONVSERVE_INLINE Vec zip(Vec a, Vec b) {
  const __v16si lanes = {0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23};
  return _mm512_permutex2var_ps(a, (__m512i)(First + lanes), b);
}

CONVSERVE_INLINE Vec evens(Vec a, Vec b) { return pick<0, 2>(a, b); }
CONVSERVE_INLINE Vec odds(Vec a, Vec b) { return pick<1, 2>(a, b); }
CONVSERVE_INLINE Vec zip_low(Vec a, Vec b) { return zip<0>(a, b); }
CONVSERVE_INLINE Vec zip_high(Vec a, Vec b) { return zip<8>(a, b); }

template <int N>
CONVSERVE_INLINE Vec slide(Vec a, Vec b) {
  return pick<N, 1>(a, b);
}

// Each perfect shuffle rotates the bits of an item's index by one; four swap row and column.
CONVSERVE_INLINE void transpose(Vec (&rows)[kLanes]) {
  unroll<4>([&](auto) CONVSERVE_LAMBDA {
    Vec next[kLanes];
    unroll<8>([&](auto i) CONVSERVE_LAMBDA {
      next[2 * i] = zip_low(rows[i], rows[i + 8]);
      next[2 * i + 1] = zip_high(rows[i], rows[i + 8]);
    });
    unroll<kLanes>([&](auto i) CONVSERVE_LAMBDA { rows[i] = next[i]; });
  });
}

}  // namespace convserve::CONVSERVE_ISA
