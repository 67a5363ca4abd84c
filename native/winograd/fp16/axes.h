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
    // In one register, since a tile's 24 vectors leave no room for six.
    const HalfVec k = {a, b, a * a, b * b, a * a + b * b, a * a * b * b};
    const auto pair = [&](int i, auto own, auto other_squared) CONVSERVE_LAMBDA {
      const HalfVec even = mul_sub_lane<other_squared>(d[2], k, d[4]);
      const HalfVec odd = mul_sub_lane<other_squared>(d[1], k, d[3]);
      t[i] = mul_add_lane<own>(odd, k, even);
      t[i + 1] = mul_sub_lane<own>(odd, k, even);
    };
    t[5] = mul_add_lane<5>(d[1], k, mul_sub_lane<4>(d[3], k, d[5]));
    t[0] = mul_add_lane<5>(d[0], k, mul_sub_lane<4>(d[2], k, d[4]));
    pair(1, Constant<0>{}, Constant<3>{});
    pair(3, Constant<1>{}, Constant<2>{});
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
