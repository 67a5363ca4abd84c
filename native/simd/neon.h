// See simd.h.
#pragma once

#include <arm_neon.h>

namespace convserve::CONVSERVE_ISA {

using Vec = float32x4_t;
inline constexpr int kLanes = 4, kRegisters = 32;
inline constexpr bool kLaneFma = true;

CONVSERVE_INLINE Vec splat(float x) { return vdupq_n_f32(x); }
CONVSERVE_INLINE Vec sqrt(Vec v) { return vsqrtq_f32(v); }
CONVSERVE_INLINE Vec mul_add(Vec a, Vec b, Vec c) { return vfmaq_f32(c, a, b); }
CONVSERVE_INLINE Vec at_least(Vec v, Vec low) { return vmaxq_f32(v, low); }
CONVSERVE_INLINE Vec at_most(Vec v, Vec high) { return vminq_f32(v, high); }

CONVSERVE_INLINE Vec load(const float* p) { return vld1q_f32(p); }
CONVSERVE_INLINE void store(float* p, Vec v) { vst1q_f32(p, v); }

// An FMA overwrites its addend. A copy from a register would take a slot of the vector units,
// where a load takes none.
CONVSERVE_INLINE Vec load_again(const float* p) {
  using Unaligned = Vec __attribute__((aligned(4), may_alias));
  return *reinterpret_cast<const volatile Unaligned*>(p);
}

// One instruction, which GCC does not choose.
CONVSERVE_INLINE void store_and_step(float*& p, Vec v, std::int64_t floats) {
  asm("st1 {%2.4s}, [%0], %3"
      : "+r"(p), "=m"(*reinterpret_cast<float (*)[4]>(p))
      : "w"(v), "r"(4 * floats));
}
CONVSERVE_INLINE void store_and_step(float*& p, Vec v) {
  asm("st1 {%2.4s}, [%0], #16" : "+r"(p), "=m"(*reinterpret_cast<float (*)[4]>(p)) : "w"(v));
}

// The compiler would make a value just before its use, and an in-order core would then wait for it.
template <class Value>
CONVSERVE_INLINE Value in_turn(Value value) {
  asm volatile("" : "+w"(value));
  return value;
}

CONVSERVE_INLINE Vec load(const float* p, int count) {
  if (count == kLanes) return load(p);
  const float32x2_t none = vdup_n_f32(0);
  const float32x2_t last = count & 1 ? vld1_lane_f32(p + count - 1, none, 0) : none;
  return count & 2 ? vcombine_f32(vld1_f32(p), last) : vcombine_f32(last, none);
}

CONVSERVE_INLINE void store(float* p, Vec v, int count) {
  if (count == kLanes) return store(p, v);
  if (count & 2) vst1_f32(p, vget_low_f32(v));
  if (count & 1) vst1_lane_f32(p + count - 1, count & 2 ? vget_high_f32(v) : vget_low_f32(v), 0);
}

CONVSERVE_INLINE Vec from_words(uint16x4_t words) { return vcvtq_f32_u32(vmovl_u16(words)); }
CONVSERVE_INLINE uint16x4_t to_words(Vec v) { return vmovn_u32(vcvtq_u32_f32(v)); }

CONVSERVE_INLINE Vec load(const Half* p) {
  uint16x4_t bits;
  __builtin_memcpy(&bits, p, sizeof bits);
  return vcvt_f32_f16(vreinterpret_f16_u16(bits));
}
CONVSERVE_INLINE Vec load(const std::uint16_t* p) { return from_words(vld1_u16(p)); }
CONVSERVE_INLINE Vec load(const std::int16_t* p) { return vcvtq_f32_s32(vmovl_s16(vld1_s16(p))); }
CONVSERVE_INLINE Vec load(const std::uint8_t* p) {
  std::uint32_t bytes;
  __builtin_memcpy(&bytes, p, sizeof bytes);
  return from_words(vget_low_u16(vmovl_u8(vcreate_u8(bytes))));
}
CONVSERVE_INLINE void store(Half* p, Vec v) {
  const uint16x4_t bits = vreinterpret_u16_f16(vcvt_f16_f32(v));
  __builtin_memcpy(p, &bits, sizeof bits);
}
CONVSERVE_INLINE void store(std::uint16_t* p, Vec v) { vst1_u16(p, to_words(v)); }
CONVSERVE_INLINE void store(std::int16_t* p, Vec v) { vst1_s16(p, vmovn_s32(vcvtq_s32_f32(v))); }
CONVSERVE_INLINE void store(std::uint8_t* p, Vec v) {
  const uint8x8_t narrow = vmovn_u16(vcombine_u16(to_words(v), vdup_n_u16(0)));
  const std::uint32_t bytes = vget_lane_u32(vreinterpret_u32_u8(narrow), 0);
  __builtin_memcpy(p, &bytes, sizeof bytes);
}

// These conversions saturate, and give 0 for a NaN.
CONVSERVE_INLINE uint16x8_t rounded_pair(const Vec* v) {
  return vqmovn_high_u32(vqmovn_u32(vcvtnq_u32_f32(v[0])), vcvtnq_u32_f32(v[1]));
}
CONVSERVE_INLINE void store_four(std::uint8_t* p, const Vec* v) {
  vst1q_u8(p, vqmovn_high_u16(vqmovn_u16(rounded_pair(v)), rounded_pair(v + 2)));
}
CONVSERVE_INLINE void store_four(std::uint16_t* p, const Vec* v) {
  vst1q_u16(p, rounded_pair(v));
  vst1q_u16(p + 2 * kLanes, rounded_pair(v + 2));
}

CONVSERVE_INLINE Vec evens(Vec a, Vec b) { return vuzp1q_f32(a, b); }
CONVSERVE_INLINE Vec odds(Vec a, Vec b) { return vuzp2q_f32(a, b); }
CONVSERVE_INLINE Vec zip_low(Vec a, Vec b) { return vzip1q_f32(a, b); }
CONVSERVE_INLINE Vec zip_high(Vec a, Vec b) { return vzip2q_f32(a, b); }

template <int N>
CONVSERVE_INLINE Vec slide(Vec a, Vec b) {
  return vextq_f32(a, b, N);
}

CONVSERVE_INLINE void transpose(Vec (&rows)[kLanes]) {
  const Vec a = zip_low(rows[0], rows[2]), b = zip_high(rows[0], rows[2]);
  const Vec c = zip_low(rows[1], rows[3]), d = zip_high(rows[1], rows[3]);
  rows[0] = zip_low(a, c);
  rows[1] = zip_high(a, c);
  rows[2] = zip_low(b, d);
  rows[3] = zip_high(b, d);
}

template <int N>
struct Scalars {
  CONVSERVE_INLINE explicit Scalars(const float* p) {
    unroll<kVectors>([&](auto i) CONVSERVE_LAMBDA {
      values[i] = load(p + kLanes * i, i < N / kLanes ? kLanes : N % kLanes);
    });
  }

  template <int I>
  CONVSERVE_INLINE Vec mul_add(Vec v, Vec sum) const {
    // With the intrinsic, GCC moves the sums of a tile of four rows from register to register.
    asm volatile("fmla %0.4s, %1.4s, %2.s[%c3]"
                 : "+w"(sum)
                 : "w"(v), "w"(values[I / kLanes]), "n"(I % kLanes));
    return sum;
  }

  static constexpr int kVectors = (N + kLanes - 1) / kLanes;
  Vec values[kVectors];
};

}  // namespace convserve::CONVSERVE_ISA
