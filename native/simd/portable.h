// See simd.h. Written in the compiler's generic vectors, so it runs anywhere.
#pragma once

namespace convserve::CONVSERVE_ISA {

#if defined(CONVSERVE_PORTABLE16)
inline constexpr int kLanes = 16, kRegisters = 32;
#else
inline constexpr int kLanes = 4, kRegisters = 16;
#endif
using Vec = float __attribute__((vector_size(kLanes * sizeof(float))));

template <class Lane>
CONVSERVE_INLINE Vec each_lane(Lane lane) {
  Vec v{};
  for (int i = 0; i < kLanes; ++i) v[i] = lane(i);
  return v;
}

CONVSERVE_INLINE Vec splat(float x) { return x - Vec{}; }
CONVSERVE_INLINE Vec sqrt(Vec v) {
  return each_lane([&](int i) { return __builtin_sqrtf(v[i]); });
}
CONVSERVE_INLINE Vec mul_add(Vec a, Vec b, Vec c) { return a * b + c; }
CONVSERVE_INLINE Vec at_least(Vec v, Vec low) { return low > v ? low : v; }
CONVSERVE_INLINE Vec at_most(Vec v, Vec high) { return high < v ? high : v; }

CONVSERVE_INLINE Vec load(const float* p) {
  Vec v;
  __builtin_memcpy(&v, p, sizeof v);
  return v;
}
CONVSERVE_INLINE void store(float* p, Vec v) { __builtin_memcpy(p, &v, sizeof v); }

inline Vec load(const float* p, int count) {
  if (count == kLanes) return load(p);
  return each_lane([&](int i) { return i < count ? p[i] : 0.f; });
}
inline void store(float* p, Vec v, int count) {
  if (count == kLanes) return store(p, v);
  for (int i = 0; i < count; ++i) p[i] = v[i];
}

inline float from_half(Half half) {
  const auto bits = static_cast<std::uint32_t>(half), size = bits & 0x7fff;
  const std::uint32_t widened = (bits & 0x8000) << 16 | size << 13;
  if (size >= 0x7c00) return __builtin_bit_cast(float, widened | 0x7f800000);
  // A subnormal half goes by way of an integer, since kernels take subnormal floats as zero.
  if (size < 0x400) return static_cast<float>(size) * (bits & 0x8000 ? -0x1p-24f : 0x1p-24f);
  return __builtin_bit_cast(float, widened + (112 << 23));  // corrects the exponent's bias
}

inline Half to_half(float x) {
  const auto bits = __builtin_bit_cast(std::uint32_t, x);
  const std::uint32_t sign = bits >> 16 & 0x8000, size = bits & 0x7fffffff;
  if (size >= 0x47800000) return Half(sign | (size > 0x7f800000 ? 0x7e00 : 0x7c00));
  if (size < 0x38800000) {  // subnormal: adding a half rounds to a multiple of 2^-24
    return Half(sign | (__builtin_bit_cast(std::uint32_t, __builtin_fabsf(x) + 0.5f) & 0x7ff));
  }
  return Half(sign | (size - 0x38000000 + 0xfff + (size >> 13 & 1)) >> 13);
}

inline Vec load(const Half* p) {
  return each_lane([&](int i) { return from_half(p[i]); });
}
inline void store(Half* p, Vec v) {
  for (int i = 0; i < kLanes; ++i) p[i] = to_half(v[i]);
}

template <class Whole>
  requires std::is_integral_v<Whole>
inline Vec load(const Whole* p) {
  return each_lane([&](int i) { return static_cast<float>(p[i]); });
}
template <class Whole>
  requires std::is_integral_v<Whole>
inline void store(Whole* p, Vec v) {
  for (int i = 0; i < kLanes; ++i) p[i] = static_cast<Whole>(v[i]);
}

// Lane i of the result is lane first + step * i of a and b in a row.
inline Vec pick(Vec a, Vec b, int first, int step) {
  return each_lane([&](int i) {
    const int lane = first + step * i;
    return lane < kLanes ? a[lane] : b[lane - kLanes];
  });
}

inline Vec zip(Vec a, Vec b, int first) {
  // Under UBSan, GCC 12 miscompiles a subscript of a conditional vector.
  return each_lane([&](int i) { return i % 2 ? b[first + i / 2] : a[first + i / 2]; });
}

CONVSERVE_INLINE Vec evens(Vec a, Vec b) { return pick(a, b, 0, 2); }
CONVSERVE_INLINE Vec odds(Vec a, Vec b) { return pick(a, b, 1, 2); }
CONVSERVE_INLINE Vec zip_low(Vec a, Vec b) { return zip(a, b, 0); }
CONVSERVE_INLINE Vec zip_high(Vec a, Vec b) { return zip(a, b, kLanes / 2); }

template <int N>
CONVSERVE_INLINE Vec slide(Vec a, Vec b) {
  return pick(a, b, N, 1);
}

inline void transpose(Vec (&rows)[kLanes]) {
  for (int i = 0; i < kLanes; ++i) {
    for (int j = 0; j < i; ++j) {
      const float below = rows[i][j];
      rows[i][j] = rows[j][i];
      rows[j][i] = below;
    }
  }
}

}  // namespace convserve::CONVSERVE_ISA
