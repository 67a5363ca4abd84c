// See vectors.h. Packs and unpacks work within each 16 bytes, so a permutation restores the order.
#pragma once

namespace convserve::CONVSERVE_ISA {

#if defined(CONVSERVE_AVX512)
#define X86(name) _mm512_##name
using Bits = __m512i;
using HalfBits = __m256i;

CONVSERVE_INLINE Bits repeat_16(__m128i v) { return _mm512_maskz_broadcast_i32x4(0xffff, v); }
CONVSERVE_INLINE Sums widen_to_sums(const Code* p) {
  return Sums(_mm512_maskz_cvtepu8_epi32(0xffff, load_as<__m128i>(p)));
}
CONVSERVE_INLINE Sums round_to_sums(Vec v) { return Sums(_mm512_maskz_cvtps_epi32(0xffff, v)); }

// The groups of four bytes, as packs leave them and as unpacks want them.
inline constexpr Sums kPacked{0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
inline constexpr Sums kUnpacked = kPacked;
inline constexpr Sums kJoined{0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15};
CONVSERVE_INLINE Bits permuted(Bits v, Sums order) {
  return _mm512_maskz_permutexvar_epi32(0xffff, Bits(order), v);
}

// Sums of the low and the high unpacking of Shorts, back in the order of those.
CONVSERVE_INLINE void unmix_sums(Sums& low, Sums& high) {
  const Sums first =
      __builtin_shufflevector(low, high, 0, 1, 2, 3, 16, 17, 18, 19, 4, 5, 6, 7, 20, 21, 22, 23);
  high = __builtin_shufflevector(low, high, 8, 9, 10, 11, 24, 25, 26, 27, 12, 13, 14, 15, 28, 29,
                                 30, 31);
  low = first;
}
CONVSERVE_INLINE void mix_sums(Sums& low, Sums& high) {
  unmix_sums(low, high);
  unmix_sums(low, high);
}

template <int Which>
CONVSERVE_INLINE void store_half(void* p, Bytes v) {
  store_as(p, _mm512_maskz_extracti64x4_epi64(0xf, Bits(v), Which));
}
#else
#define X86(name) _mm256_##name
using Bits = __m256i;
using HalfBits = __m128i;

CONVSERVE_INLINE Bits repeat_16(__m128i v) { return _mm256_broadcastsi128_si256(v); }
CONVSERVE_INLINE Sums widen_to_sums(const Code* p) {
  return Sums(_mm256_cvtepu8_epi32(_mm_loadu_si64(p)));
}
CONVSERVE_INLINE Sums round_to_sums(Vec v) { return Sums(_mm256_cvtps_epi32(v)); }

inline constexpr Sums kPacked{0, 4, 1, 5, 2, 6, 3, 7}, kUnpacked{0, 2, 4, 6, 1, 3, 5, 7};
inline constexpr Sums kJoined{0, 1, 4, 5, 2, 3, 6, 7};
CONVSERVE_INLINE Bits permuted(Bits v, Sums order) {
  return _mm256_permutevar8x32_epi32(v, Bits(order));
}

CONVSERVE_INLINE void unmix_sums(Sums& low, Sums& high) {
  const Bits first = _mm256_inserti128_si256(Bits(low), _mm256_castsi256_si128(Bits(high)), 1);
  high = Sums(_mm256_permute2x128_si256(Bits(low), Bits(high), 0x31));
  low = Sums(first);
}
CONVSERVE_INLINE void mix_sums(Sums& low, Sums& high) { unmix_sums(low, high); }

template <int Which>
CONVSERVE_INLINE void store_half(void* p, Bytes v) {
  store_as(p, Which ? _mm256_extracti128_si256(Bits(v), 1) : _mm256_castsi256_si128(Bits(v)));
}
#endif

CONVSERVE_INLINE Shorts widen(const Code* p) {
  return Shorts(X86(cvtepu8_epi16)(load_as<HalfBits>(p)));
}

CONVSERVE_INLINE Bytes joined_bytes(Shorts a, Shorts b) {
  return Bytes(permuted(X86(packus_epi16)(Bits(a), Bits(b)), kJoined));
}

CONVSERVE_INLINE Shorts high_products(Shorts a, Shorts b) {
  return Shorts(X86(mulhi_epu16)(Bits(a), Bits(b)));
}

CONVSERVE_INLINE Bytes narrow(Sums a, Sums b, Sums c, Sums d, Shorts zero) {
  const Bits low = X86(adds_epi16)(X86(packs_epi32)(Bits(a), Bits(b)), Bits(zero));
  const Bits high = X86(adds_epi16)(X86(packs_epi32)(Bits(c), Bits(d)), Bits(zero));
  return Bytes(permuted(X86(packus_epi16)(low, high), kPacked));
}

CONVSERVE_INLINE Shorts unpack_low(Shorts a, Shorts b) {
  return Shorts(X86(unpacklo_epi16)(Bits(a), Bits(b)));
}
CONVSERVE_INLINE Shorts unpack_high(Shorts a, Shorts b) {
  return Shorts(X86(unpackhi_epi16)(Bits(a), Bits(b)));
}

CONVSERVE_INLINE void interleave(Bytes a, Bytes b, Bytes c, Bytes d, std::uint32_t* to) {
  const Bits w = permuted(Bits(a), kUnpacked), x = permuted(Bits(b), kUnpacked);
  const Bits y = permuted(Bits(c), kUnpacked), z = permuted(Bits(d), kUnpacked);
  const auto front = Shorts(X86(unpacklo_epi8)(w, x)), front_2 = Shorts(X86(unpacklo_epi8)(y, z));
  const auto back = Shorts(X86(unpackhi_epi8)(w, x)), back_2 = Shorts(X86(unpackhi_epi8)(y, z));
  store_as(to, unpack_low(front, front_2));
  store_as(to + kLanes, unpack_high(front, front_2));
  store_as(to + 2 * kLanes, unpack_low(back, back_2));
  store_as(to + 3 * kLanes, unpack_high(back, back_2));
}

// Each lane gets the sum of two signed products.
CONVSERVE_INLINE Sums pair_products(Shorts a, Shorts b) {
  return Sums(X86(madd_epi16)(Bits(a), Bits(b)));
}

// A shuffle looks up 16 entries, and gives 0 for a negative index. So an index meets every row up
// to its own in its half of the table, and each row is stored as its difference from the last.
template <class Body>
CONVSERVE_INLINE void with_table(const Code* entries, Body body) {
  Bits rows[16];
  for (int i = 0; i < 16; ++i) {
    const __m128i before = i % 8 ? load_as<__m128i>(entries + 16 * i - 16) : __m128i{};
    rows[i] = repeat_16(load_as<__m128i>(entries + 16 * i) ^ before);
  }
  body([&](Bytes v) CONVSERVE_LAMBDA {
    Bits low = Bits(v), high = Bits(v ^ 0x80), found{}, found_high{};
    unroll<8>([&](auto i) CONVSERVE_LAMBDA {
      found ^= X86(shuffle_epi8)(rows[i], low);
      found_high ^= X86(shuffle_epi8)(rows[i + 8], high);
      low = X86(subs_epi8)(low, X86(set1_epi8)(16));
      high = X86(subs_epi8)(high, X86(set1_epi8)(16));
    });
    return Bytes(found ^ found_high);
  });
}

#undef X86

}  // namespace convserve::CONVSERVE_ISA
