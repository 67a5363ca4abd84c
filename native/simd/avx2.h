// See simd.h.
#pragma once

#include <immintrin.h>

namespace convserve::CONVSERVE_ISA {

using Vec = float __attribute__((vector_size(32)));
inline constexpr int kLanes = 8, kRegisters = 16;

CONVSERVE_INLINE Vec splat(float x) { return _mm256_set1_ps(x); }
CONVSERVE_INLINE Vec sqrt(Vec v) { return _mm256_sqrt_ps(v); }
CONVSERVE_INLINE Vec mul_add(Vec a, Vec b, Vec c) { return _mm256_fmadd_ps(a, b, c); }
// With a NaN these instructions return their second operand.
CONVSERVE_INLINE Vec at_least(Vec v, Vec low) { return _mm256_max_ps(low, v); }
CONVSERVE_INLINE Vec at_most(Vec v, Vec high) { return _mm256_min_ps(high, v); }

CONVSERVE_INLINE Vec load(const float* p) { return _mm256_loadu_ps(p); }
CONVSERVE_INLINE void store(float* p, Vec v) { _mm256_storeu_ps(p, v); }

CONVSERVE_INLINE Vec load(const float* p, int count) {
  const __m256i lanes = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
  return _mm256_maskload_ps(p, _mm256_cmpgt_epi32(_mm256_set1_epi32(count), lanes));
}

// In pieces, since a masked store is microcoded on AMD.
CONVSERVE_INLINE void store(float* p, Vec v, int count) {
  if (count == kLanes) return store(p, v);
  __m128 rest = _mm256_castps256_ps128(v);
  if (count & 4) {
    _mm_storeu_ps(p, rest);
    rest = _mm256_extractf128_ps(v, 1);
    p += 4;
  }
  if (count & 2) {
    _mm_storeu_si64(p, _mm_castps_si128(rest));
    rest = _mm_movehl_ps(rest, rest);
    p += 2;
  }
  if (count & 1) _mm_store_ss(p, rest);
}

CONVSERVE_INLINE __m128i load_bits(const void* p) {
  return _mm_loadu_si128(static_cast<const __m128i_u*>(p));
}
CONVSERVE_INLINE void store_bits(void* p, __m128i bits) {
  _mm_storeu_si128(static_cast<__m128i_u*>(p), bits);
}
CONVSERVE_INLINE __m128i to_words(Vec v) {
  const __m256i whole = _mm256_cvtps_epi32(v);
  return _mm_packus_epi32(_mm256_castsi256_si128(whole), _mm256_extracti128_si256(whole, 1));
}

CONVSERVE_INLINE Vec load(const Half* p) { return _mm256_cvtph_ps(load_bits(p)); }
CONVSERVE_INLINE Vec load(const std::uint16_t* p) {
  return _mm256_cvtepi32_ps(_mm256_cvtepu16_epi32(load_bits(p)));
}
CONVSERVE_INLINE Vec load(const std::int16_t* p) {
  return _mm256_cvtepi32_ps(_mm256_cvtepi16_epi32(load_bits(p)));
}
CONVSERVE_INLINE Vec load(const std::uint8_t* p) {
  return _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_loadu_si64(p)));
}
CONVSERVE_INLINE void store(Half* p, Vec v) {
  store_bits(p, _mm256_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT));
}
CONVSERVE_INLINE void store(std::uint16_t* p, Vec v) { store_bits(p, to_words(v)); }
CONVSERVE_INLINE void store(std::int16_t* p, Vec v) {
  const __m256i whole = _mm256_cvtps_epi32(v);
  store_bits(p, _mm_packs_epi32(_mm256_castsi256_si128(whole), _mm256_extracti128_si256(whole, 1)));
}
CONVSERVE_INLINE void store(std::uint8_t* p, Vec v) {
  const __m128i words = to_words(v);
  _mm_storeu_si64(p, _mm_packus_epi16(words, words));
}

// A NaN, and whatever is too large, converts to the lowest integer. The packs saturate.
CONVSERVE_INLINE __m256i rounded(Vec v) { return _mm256_cvtps_epi32(at_most(v, splat(65535))); }
CONVSERVE_INLINE void store_pair(void* p, __m256i packed) {
  _mm256_storeu_si256(static_cast<__m256i_u*>(p), _mm256_permute4x64_epi64(packed, 0xd8));
}
CONVSERVE_INLINE void store_four(std::uint8_t* p, const Vec* v) {
  const __m256i bytes = _mm256_packus_epi16(_mm256_packs_epi32(rounded(v[0]), rounded(v[1])),
                                            _mm256_packs_epi32(rounded(v[2]), rounded(v[3])));
  const __m256i order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
  _mm256_storeu_si256(reinterpret_cast<__m256i_u*>(p), _mm256_permutevar8x32_epi32(bytes, order));
}
CONVSERVE_INLINE void store_four(std::uint16_t* p, const Vec* v) {
  store_pair(p, _mm256_packus_epi32(rounded(v[0]), rounded(v[1])));
  store_pair(p + 2 * kLanes, _mm256_packus_epi32(rounded(v[2]), rounded(v[3])));
}
CONVSERVE_INLINE void store_four(std::int16_t* p, const Vec* v) {
  const auto whole = [v](int i) CONVSERVE_LAMBDA { return rounded(v[i] == v[i] ? v[i] : Vec{}); };
  store_pair(p, _mm256_packs_epi32(whole(0), whole(1)));
  store_pair(p + 2 * kLanes, _mm256_packs_epi32(whole(2), whole(3)));
}

CONVSERVE_INLINE Vec swap_middle_pairs(Vec v) {
  return _mm256_castpd_ps(_mm256_permute4x64_pd(_mm256_castps_pd(v), 0xd8));
}
CONVSERVE_INLINE Vec evens(Vec a, Vec b) {
  return swap_middle_pairs(_mm256_shuffle_ps(a, b, 0x88));
}
CONVSERVE_INLINE Vec mixed_evens(Vec a, Vec b) { return _mm256_shuffle_ps(a, b, 0x88); }
CONVSERVE_INLINE Vec mixed_odds(Vec a, Vec b) { return _mm256_shuffle_ps(a, b, 0xdd); }
CONVSERVE_INLINE Vec unmix(Vec v) { return swap_middle_pairs(v); }
CONVSERVE_INLINE Vec odds(Vec a, Vec b) { return swap_middle_pairs(_mm256_shuffle_ps(a, b, 0xdd)); }
CONVSERVE_INLINE Vec zip_low(Vec a, Vec b) {
  return _mm256_permute2f128_ps(_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b), 0x20);
}
CONVSERVE_INLINE Vec zip_high(Vec a, Vec b) {
  return _mm256_permute2f128_ps(_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b), 0x31);
}

template <int N>
CONVSERVE_INLINE Vec slide(Vec a, Vec b) {
  const __m256i middle = _mm256_castps_si256(_mm256_permute2f128_ps(a, b, 0x21));
  if constexpr (N == 0) {
    return a;
  } else if constexpr (N < 4) {
    return _mm256_castsi256_ps(_mm256_alignr_epi8(middle, _mm256_castps_si256(a), 4 * N));
  } else {
    return _mm256_castsi256_ps(_mm256_alignr_epi8(_mm256_castps_si256(b), middle, 4 * (N - 4)));
  }
}

CONVSERVE_INLINE void transpose(Vec (&rows)[kLanes]) {
  Vec pairs[8], quads[8];
  unroll<4>([&](auto i) CONVSERVE_LAMBDA {
    pairs[2 * i] = _mm256_unpacklo_ps(rows[2 * i], rows[2 * i + 1]);
    pairs[2 * i + 1] = _mm256_unpackhi_ps(rows[2 * i], rows[2 * i + 1]);
  });
  unroll<4>([&](auto i) CONVSERVE_LAMBDA {
    constexpr int first = i / 2 * 4 + i % 2;
    quads[2 * i] = _mm256_shuffle_ps(pairs[first], pairs[first + 2], 0x44);
    quads[2 * i + 1] = _mm256_shuffle_ps(pairs[first], pairs[first + 2], 0xee);
  });
  unroll<4>([&](auto i) CONVSERVE_LAMBDA {
    rows[i] = _mm256_insertf128_ps(quads[i], _mm256_castps256_ps128(quads[i + 4]), 1);
    rows[i + 4] = _mm256_permute2f128_ps(quads[i], quads[i + 4], 0x31);
  });
}

}  // namespace convserve::CONVSERVE_ISA
