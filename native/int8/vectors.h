// Vectors of whole numbers, as wide as `Vec`. They are unsigned, so that their sums wrap.
//
//   widen(p)                   2 * kLanes bytes as Shorts
//   joined_bytes(a, b)         Shorts under 256 as Bytes, in order
//   high_products(a, b)        the upper 16 bits of each product of Shorts
//   widen_to_sums(p)           kLanes bytes as Sums
//   round_to_sums(v)           to nearest even, for magnitudes under 2^31
//   narrow(a, b, c, d, zero)   signed sums plus `zero`, saturated to bytes, in order
//   interleave(a, b, c, d, p)  word i at p gets byte i of a, b, c and d
//   store_half<0 or 1>(p, v)
//   with_table(p, body)        body(table), where table(v) is p[byte] for each byte
#pragma once

#include "common/kernel.h"

namespace convserve::CONVSERVE_ISA {

using Code = std::uint8_t;
using Bytes = Code __attribute__((vector_size(sizeof(Vec))));
using Shorts = std::uint16_t __attribute__((vector_size(sizeof(Vec))));
using Sums = UnsignedVec;

inline constexpr int kBytes = sizeof(Vec);
// The output channels that every kernel makes together, and the vectors that hold their sums.
inline constexpr int kPanelVectors = kLanes == 4 ? 4 : 2, kPanel = kPanelVectors * kLanes;

template <class Value>
CONVSERVE_INLINE Value load_as(const void* p) {
  Value value;
  __builtin_memcpy(&value, p, sizeof value);
  return value;
}

template <class Value>
CONVSERVE_INLINE void store_as(void* p, Value value) {
  __builtin_memcpy(p, &value, sizeof value);
}

template <class Item, int Count>
struct VectorOf {
  using Type __attribute__((vector_size(Count * sizeof(Item)))) = Item;
};

// `Count` items, each converted.
template <class To, int Count, class From>
CONVSERVE_INLINE auto load_converted(const From* p) {
  return __builtin_convertvector(load_as<typename VectorOf<From, Count>::Type>(p),
                                 typename VectorOf<To, Count>::Type);
}

CONVSERVE_INLINE Vec to_floats(Sums v) { return __builtin_convertvector(IntVec(v), Vec); }
CONVSERVE_INLINE Shorts splat_shorts(int x) { return Shorts{} + static_cast<std::uint16_t>(x); }

}  // namespace convserve::CONVSERVE_ISA

#if defined(CONVSERVE_AVX2) || defined(CONVSERVE_AVX512)
#define CONVSERVE_X86
#include "int8/vectors_x86.h"
#elif defined(CONVSERVE_LANE_FMA)
#include "int8/vectors_neon.h"
#else
#include "int8/vectors_portable.h"
#endif
