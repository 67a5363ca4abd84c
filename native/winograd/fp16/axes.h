// The one-axis transforms of a three-tap filter that half precision can bear.
// cpu/half/winograd.py has the matching transforms of the weights.
#pragma once

#include "simd/half.h"

namespace convserve::CONVSERVE_ISA {

// F(2, 3), at the points 0, 1, -1 and infinity.
struct TwoOutputs {
  static constexpr int kPoints = 4, kOutputs = 2, kStride = 1;

  static CONVSERVE_INLINE void source(const HalfVec (&d)[kPoints], HalfVec (&t)[kPoints]) {
    t[0] = d[0] - d[2];
    t[1] = d[1] + d[2];
    t[2] = d[2] - d[1];
    t[3] = d[3] - d[1];
  }

  static CONVSERVE_INLINE void destination(const HalfVec (&m)[kPoints], HalfVec (&y)[kOutputs]) {
    y[0] = m[0] + m[1] + m[2];
    y[1] = m[1] - m[2] + m[3];
  }
};

// F(4, 3), at 0, ±a, ±b and infinity. These two magnify errors half as much as the usual 1 and 2
// do, and every coefficient that they give is exactly a half.
struct FourOutputs {
  static constexpr int kPoints = 6, kOutputs = 4, kStride = 1;
  static constexpr double a = 11 / 16.0, b = 1.5;

  static CONVSERVE_INLINE void source(const HalfVec (&d)[kPoints], HalfVec (&t)[kPoints]) {
    const auto outer = [&](int i) CONVSERVE_LAMBDA {
      return mul_add(d[i], splat_half(a * a * b * b),
                     mul_sub(d[i + 2], splat_half(a * a + b * b), d[i + 4]));
    };
    const auto pair = [&](int i, double own, double other) CONVSERVE_LAMBDA {
      const HalfVec even = mul_sub(d[2], splat_half(other * other), d[4]);
      const HalfVec odd = mul_sub(d[1], splat_half(other * other), d[3]);
      t[i] = mul_add(odd, splat_half(own), even);
      t[i + 1] = mul_sub(odd, splat_half(own), even);
    };
    t[0] = outer(0);
    t[5] = outer(1);
    pair(1, a, b);
    pair(3, b, a);
  }

  static CONVSERVE_INLINE void destination(const HalfVec (&m)[kPoints], HalfVec (&y)[kOutputs]) {
    const HalfVec sum_a = m[1] + m[2], gap_a = m[1] - m[2];
    const HalfVec sum_b = m[3] + m[4], gap_b = m[3] - m[4];
    y[0] = m[0] + sum_a + sum_b;
    y[1] = mul_add(gap_a, splat_half(a), gap_b * splat_half(b));
    y[2] = mul_add(sum_a, splat_half(a * a), sum_b * splat_half(b * b));
    y[3] = mul_add(gap_a, splat_half(a * a * a), mul_add(gap_b, splat_half(b * b * b), m[5]));
  }
};

// At a stride of two: F(2, 2) for the outer taps, and the middle one as it is.
struct TwoStrided {
  static constexpr int kPoints = 5, kOutputs = 2, kStride = 2;

  static CONVSERVE_INLINE void source(const HalfVec (&d)[kPoints], HalfVec (&t)[kPoints]) {
    t[0] = d[0] - d[2];
    t[1] = d[1];
    t[2] = d[2];
    t[3] = d[3];
    t[4] = d[4] - d[2];
  }

  static CONVSERVE_INLINE void destination(const HalfVec (&m)[kPoints], HalfVec (&y)[kOutputs]) {
    y[0] = m[0] + m[1] + m[2];
    y[1] = m[4] + m[3] + m[2];
  }
};

}  // namespace convserve::CONVSERVE_ISA
