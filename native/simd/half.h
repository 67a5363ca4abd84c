// Vectors of eight halves, for the sources in fp16/ folders. Arithmetic on them needs Armv8.2.
//
// An overflow gives infinity and raises the processor's flag, which the pool reports. So no lane
// may be computed from what scratch happened to hold.
#pragma once

#include "common/kernel.h"

namespace convserve::CONVSERVE_ISA {

using HalfVec = float16x8_t;
inline constexpr int kHalfLanes = 8;

CONVSERVE_INLINE constexpr int half_lanes_of(Int remaining) {
  return static_cast<int>(min(remaining, kHalfLanes));
}

CONVSERVE_INLINE HalfVec splat_half(double x) { return vdupq_n_f16(static_cast<float16_t>(x)); }
CONVSERVE_INLINE HalfVec mul_add(HalfVec a, HalfVec b, HalfVec c) { return vfmaq_f16(c, a, b); }
CONVSERVE_INLINE HalfVec mul_sub(HalfVec a, HalfVec b, HalfVec c) { return vfmsq_f16(c, a, b); }
CONVSERVE_INLINE HalfVec abs(HalfVec v) { return vabsq_f16(v); }

// c ± a * scalars[Lane]. GCC would turn the intrinsics into a broadcast and a plain FMA.
template <int Lane>
CONVSERVE_INLINE HalfVec mul_add_lane(HalfVec a, HalfVec scalars, HalfVec c) {
  asm("fmla %0.8h, %1.8h, %2.h[%c3]" : "+w"(c) : "w"(a), "x"(scalars), "n"(Lane));
  return c;
}

template <int Lane>
CONVSERVE_INLINE HalfVec mul_sub_lane(HalfVec a, HalfVec scalars, HalfVec c) {
  asm("fmls %0.8h, %1.8h, %2.h[%c3]" : "+w"(c) : "w"(a), "x"(scalars), "n"(Lane));
  return c;
}

// A NaN in either operand is the result.
CONVSERVE_INLINE HalfVec max(HalfVec a, HalfVec b) { return vmaxq_f16(a, b); }
CONVSERVE_INLINE HalfVec min(HalfVec a, HalfVec b) { return vminq_f16(a, b); }

CONVSERVE_INLINE HalfVec narrow(Vec low, Vec high) {
  return vcvt_high_f16_f32(vcvt_f16_f32(low), high);
}
CONVSERVE_INLINE Vec widen_low(HalfVec v) { return vcvt_f32_f16(vget_low_f16(v)); }
CONVSERVE_INLINE Vec widen_high(HalfVec v) { return vcvt_high_f32_f16(v); }

CONVSERVE_INLINE HalfVec load_halves(const Half* p) {
  HalfVec v;
  __builtin_memcpy(&v, p, sizeof v);
  return v;
}

CONVSERVE_INLINE void store_halves(Half* p, HalfVec v) { __builtin_memcpy(p, &v, sizeof v); }

// Loaded at each use. An FMA overwrites its addend, and a copy from a register would take a slot
// of the vector units where a load takes none.
CONVSERVE_INLINE HalfVec load_again(const void* p) {
  return *static_cast<const volatile HalfVec*>(p);
}

// The first `count` halves, touching no others. The remaining lanes load as zero.
CONVSERVE_INLINE HalfVec load_halves(const Half* p, int count) {
  if (count == kHalfLanes) return load_halves(p);
  std::uint64_t four = 0, rest = 0;
  if (count & 1) rest = static_cast<std::uint16_t>(p[count - 1]);
  if (count & 2) {
    std::uint32_t two;
    __builtin_memcpy(&two, p + (count & 4), sizeof two);
    rest = rest << 32 | two;
  }
  if (count & 4) __builtin_memcpy(&four, p, sizeof four);
  return vreinterpretq_f16_u64(count & 4 ? uint64x2_t{four, rest} : uint64x2_t{rest, 0});
}

CONVSERVE_INLINE void store_halves(Half* p, HalfVec v, int count) {
  if (count == kHalfLanes) return store_halves(p, v);
  std::uint64_t bits = vreinterpretq_u64_f16(v)[0];
  if (count & 4) {
    __builtin_memcpy(p, &bits, 8);
    bits = vreinterpretq_u64_f16(v)[1];
  }
  if (count & 2) {
    __builtin_memcpy(p + (count & 4), &bits, 4);
    bits >>= 32;
  }
  if (count & 1) p[count - 1] = static_cast<Half>(bits);
}

// Calls body(first) for each whole vector of `count` halves, then body(first, lanes) for the rest.
template <class Body>
CONVSERVE_INLINE void each_half_vector(Int count, Body&& body) {
  Int at = 0;
  for (; at + kHalfLanes <= count; at += kHalfLanes) body(at);
  if (at < count) body(at, static_cast<int>(count - at));
}

}  // namespace convserve::CONVSERVE_ISA
