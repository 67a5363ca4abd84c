// Vectors of floats, the same for every instruction set. `Vec` also has + - * /, comparisons,
// `mask ? a : b` and `v[lane]`. Each set's header gives:
//
//   kLanes, kRegisters
//   sqrt(v)
//   splat(x), mul_add(a, b, c)        a * b + c, fused where the processor can
//   load(p), store(p, v)              at any alignment; p may point to float, Half, uint8_t,
//                                     uint16_t or int16_t. Integer stores take whole numbers in
//                                     range
//   load(p, n), store(p, v, n)        the first 0 <= n <= kLanes floats, touching no others;
//                                     the remaining lanes load as zero
//   at_least(v, low), at_most(v, high)  keep a NaN in v
//   evens(a, b), odds(a, b)           every second lane of a, then of b
//   mixed_evens, mixed_odds, unmix(v) the same in the cheapest order of lanes, and back in order
//   zip_low(a, b), zip_high(a, b)     their inverse: a0 b0 a1 b1 ...
//   slide<N>(a, b)                    lanes N and up of a, then those of b
//   transpose(rows)                   kLanes x kLanes, in place
//   store_and_step(p, v, floats)      also moves p on, by one vector unless told
//   load_again(p), in_turn(v)         loaded or made where the source says, if that matters
//   Scalars<N>(p).mul_add<I>(v, c)    v * p[I] + c: by lane on NEON, else a broadcast
#pragma once

#include <cstdint>
#include <type_traits>
#include <utility>

#include "runtime/registry.h"

#define CONVSERVE_INLINE inline __attribute__((always_inline))
#define CONVSERVE_LAMBDA __attribute__((always_inline))

namespace convserve::CONVSERVE_ISA {

enum class Half : std::uint16_t {};  // the bits of a float16

template <int N>
struct Constant {
  static constexpr int value = N;
  CONVSERVE_INLINE constexpr operator int() const { return N; }
};

template <class Body, int... I>
CONVSERVE_INLINE void unroll(Body& body, std::integer_sequence<int, I...>) {
  (body(Constant<I>{}), ...);
}

// Calls body(0) to body(N - 1), each with a compile-time constant.
template <int N, class Body>
CONVSERVE_INLINE void unroll(Body&& body) {
  unroll(body, std::make_integer_sequence<int, N>{});
}

}  // namespace convserve::CONVSERVE_ISA

#if defined(CONVSERVE_AVX2)
#include "simd/avx2.h"
#elif defined(CONVSERVE_AVX512)
#include "simd/avx512.h"
#elif defined(__aarch64__) && !defined(CONVSERVE_PORTABLE) && !defined(CONVSERVE_PORTABLE16)
#define CONVSERVE_LANE_FMA
#include "simd/neon.h"
#else
#include "simd/portable.h"
#endif

namespace convserve::CONVSERVE_ISA {

using IntVec = std::int32_t __attribute__((vector_size(sizeof(Vec))));
using UnsignedVec = std::uint32_t __attribute__((vector_size(sizeof(Vec))));

#if !defined(CONVSERVE_LANE_FMA)
inline constexpr bool kLaneFma = false;

CONVSERVE_INLINE Vec load_again(const float* p) { return load(p); }

CONVSERVE_INLINE void store_and_step(float*& p, Vec v, std::int64_t floats = kLanes) {
  store(p, v);
  p += floats;
}

template <class Value>
CONVSERVE_INLINE Value in_turn(Value value) {
  return value;
}

template <int N>
struct Scalars {
  CONVSERVE_INLINE explicit Scalars(const float* p) : values(p) {}

  template <int I>
  CONVSERVE_INLINE Vec mul_add(Vec v, Vec sum) const {
#if defined(CONVSERVE_AVX2)
    // Left to choose among the FMA's three forms, GCC moves a tile's sums about and spills one.
    asm volatile("vfmadd231ps %2, %1, %0" : "+x"(sum) : "x"(v), "x"(splat(values[I])));
    return sum;
#else
    return CONVSERVE_ISA::mul_add(v, splat(values[I]), sum);
#endif
  }

  const float* values;
};
#endif

#if !defined(CONVSERVE_AVX2)
CONVSERVE_INLINE Vec mixed_evens(Vec a, Vec b) { return evens(a, b); }
CONVSERVE_INLINE Vec mixed_odds(Vec a, Vec b) { return odds(a, b); }
CONVSERVE_INLINE Vec unmix(Vec v) { return v; }
#endif

CONVSERVE_INLINE Vec zero() { return Vec{}; }

CONVSERVE_INLINE Vec clamp(Vec v, Vec low, Vec high) { return at_most(at_least(v, low), high); }

// A NaN in either operand is the result, as it is of NEON's own instructions.
CONVSERVE_INLINE Vec max(Vec a, Vec b) {
  return kLaneFma ? at_least(a, b) : b != b ? b : at_least(a, b);
}
CONVSERVE_INLINE Vec min(Vec a, Vec b) {
  return kLaneFma ? at_most(a, b) : b != b ? b : at_most(a, b);
}

CONVSERVE_INLINE float sum_lanes(Vec v) {
  for (int width = kLanes; width > 1; width /= 2) v = evens(v, v) + odds(v, v);
  return v[0];
}

// The first `count` floats, and `filler` in the other lanes.
CONVSERVE_INLINE Vec load_or(const float* p, int count, float filler) {
  IntVec lanes{};
  unroll<kLanes>([&](auto i) CONVSERVE_LAMBDA { lanes[i.value] = i; });
  return lanes < count ? load(p, count) : splat(filler);
}

// Whether the first `count` lanes all are.
CONVSERVE_INLINE bool is_finite(Vec v, int count = kLanes) {
  float lanes[kLanes];
  store(lanes, v - v);
  return sum_lanes(load(lanes, count)) == 0;
}

// To the nearest whole number, ties to even, for magnitudes under 2^22.
CONVSERVE_INLINE Vec round_small(Vec v) { return (v + splat(0x1.8p23f)) - splat(0x1.8p23f); }

// The first `count` items of a narrow type, touching no others.
template <class Item>
CONVSERVE_INLINE Vec load(const Item* p, int count) {
  if (count == kLanes) return load(p);
  Item items[kLanes] = {};
  for (int i = 0; i < count; ++i) items[i] = p[i];
  return load(items);
}

template <class Item>
CONVSERVE_INLINE void store(Item* p, Vec v, int count) {
  if (count == kLanes) return store(p, v);
  Item items[kLanes];
  store(items, v);
  for (int i = 0; i < count; ++i) p[i] = items[i];
}

}  // namespace convserve::CONVSERVE_ISA
