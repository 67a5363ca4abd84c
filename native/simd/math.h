// Transcendental functions on vectors. Each passes a NaN on.
#pragma once

#include "simd/simd.h"

namespace convserve::CONVSERVE_ISA {

// The coefficients are those of the highest power first.
template <class... Floats>
CONVSERVE_INLINE Vec polynomial(Vec x, float highest, Floats... rest) {
  Vec sum = splat(highest);
  ((sum = mul_add(sum, x, splat(rest))), ...);
  return sum;
}

// A constant for an FMA to add to.
template <std::uint32_t Bits>
CONVSERVE_INLINE Vec addend_of() {
  constexpr float value = __builtin_bit_cast(float, Bits);
  static constexpr float kept[] = {value, value, value, value};
  return kLaneFma ? load_again(kept) : splat(value);
}
#define CONVSERVE_ADDEND(value) addend_of<__builtin_bit_cast(std::uint32_t, value)>()

CONVSERVE_INLINE Vec abs(Vec x) { return (Vec)((IntVec)x & 0x7fffffff); }
CONVSERVE_INLINE Vec with_sign(Vec size, Vec x) {
  return (Vec)((IntVec)size | ((IntVec)x ^ (IntVec)abs(x)));
}

// To the nearest whole number, ties to even.
CONVSERVE_INLINE Vec round(Vec x) {
  const Vec size = abs(x), whole = splat(0x1p23f);
  return size < whole ? with_sign((size + whole) - whole, x) : x;
}

CONVSERVE_INLINE Vec floor(Vec x) {
  const Vec nearest = round(x);
  return nearest > x ? nearest - 1.f : nearest;
}

// Within 2 ulp. Overflows to infinity, underflows to zero and keeps a NaN.
CONVSERVE_INLINE Vec exp(Vec x) {
  x = clamp(x, splat(-104.f), splat(89.f));
  const Vec shifted = mul_add(x, splat(1.44269504f), splat(0x1.8p23f));
  const Vec n = shifted - splat(0x1.8p23f);
  // ln 2 in two parts, of which the first times n is exact.
  const Vec r = mul_add(n, splat(2.12194440e-4f), mul_add(n, splat(-0.693359375f), x));
  constexpr float kTaylor[] = {1 / 720.f, 1 / 120.f, 1 / 24.f, 1 / 6.f, 0.5f, 1.f, 1.f};
  Vec series = splat(1 / 5040.f);
  unroll<7>([&](auto i) CONVSERVE_LAMBDA { series = mul_add(series, r, splat(kTaylor[i])); });
  // 2^n as two factors, since n may lie outside a float's exponents.
  const IntVec power = ((IntVec)shifted & 0x7fffff) - 0x400000, half = power >> 1;
  return series * (Vec)(((half + 127) & 255) << 23) * (Vec)(((power - half + 127) & 255) << 23);
}

// Each 2^(factor * x) as `mantissa * power`, within 2e-7. It is 0 below 2^-126 and infinite from
// 2^127.5 on. Every step is done for all N before the next, since it waits for the one before.
// meanwhile(step) is called after each of the kSteps.
template <int N>
struct PowersOfTwo {
  static constexpr int kSteps = 11;

  CONVSERVE_INLINE PowersOfTwo(const Vec (&x)[N], float factor)
      : PowersOfTwo(x, factor, [](int) {}) {}

  template <class Work>
  CONVSERVE_INLINE PowersOfTwo(const Vec (&x)[N], float factor, Work meanwhile) {
    constexpr float kRounder = 0x1.8p23f + 127;
    const Vec low = splat((factor > 0 ? -127 : 128) / factor);
    const Vec high = splat((factor > 0 ? 128 : -127) / factor);
    Vec t[N], rest[N];
#define STEP(step, results, value)                                          \
  unroll<N>([&](auto i) CONVSERVE_LAMBDA { results[i] = in_turn(value); }); \
  meanwhile(Constant<step>{})
    STEP(0, t, at_least(x[i], low));
    STEP(1, t, at_most(t[i], high));
    STEP(2, power, mul_add(t[i], splat(factor), CONVSERVE_ADDEND(kRounder)));
    STEP(3, rest, splat(kRounder) - power[i]);
    STEP(4, rest, mul_add(t[i], splat(factor), rest[i]));
    STEP(5, power, (Vec)((UnsignedVec)power[i] << 23));
    STEP(6, mantissa, mul_add(splat(0.0013264739f), rest[i], CONVSERVE_ADDEND(0.00967151672f)));
    STEP(7, mantissa, mul_add(mantissa[i], rest[i], CONVSERVE_ADDEND(0.0555073358f)));
    STEP(8, mantissa, mul_add(mantissa[i], rest[i], CONVSERVE_ADDEND(0.240222424f)));
    STEP(9, mantissa, mul_add(mantissa[i], rest[i], CONVSERVE_ADDEND(0.693147004f)));
    STEP(10, mantissa, mul_add(mantissa[i], rest[i], CONVSERVE_ADDEND(1.f)));
#undef STEP
  }

  CONVSERVE_INLINE Vec plus_one(int i = 0) const {
    return mul_add(mantissa[i], power[i], CONVSERVE_ADDEND(1.f));
  }

  Vec mantissa[N], power[N];
};

inline constexpr float kLog2E = 1.44269504f;

// Quicker than `exp`, and within 1e-7 * (2 + |x|) of its value. Enough for a share of a sum.
CONVSERVE_INLINE Vec quick_exp(Vec x) {
  const PowersOfTwo it({x}, kLog2E);
  return it.mantissa[0] * it.power[0];
}

// top / (1 + e^-x), which is a sigmoid for a top of 1.
CONVSERVE_INLINE Vec logistic(Vec top, Vec x) { return top / PowersOfTwo({x}, -kLog2E).plus_one(); }

CONVSERVE_INLINE Vec tanh(Vec x) {
  const Vec square = x * x;
  const Vec series = polynomial(square, 0.01645865f, -0.0526840891f, 0.133209411f, -0.333329575f);
  const Vec far = 1.f - splat(2.f) / PowersOfTwo({abs(x)}, 2 * kLog2E).plus_one();
  return square < splat(0.3f) ? mul_add(series * square, x, x) : with_sign(far, x);
}

// `k` times the logit of the normal distribution's integral up to x. A minimax fit: the
// integral is then within 1e-7.
CONVSERVE_INLINE Vec normal_logit(Vec x, float k = 1) {
  return x * polynomial(x * x, 3.61816042e-9f * k, -2.67270955e-7f * k, 7.94589478e-6f * k,
                        -1.10553706e-4f * k, -6.591606e-5f * k, 0.0726678306f * k, 1.59576898f * k);
}

inline constexpr float kTailRoot[] = {-2.92134388e-07f, 7.42227149e-06f, -5.9901129e-05f,
                                      3.31270389e-05f,  0.00150653564f,  -0.000674262937f,
                                      -0.0319267508f,   -0.0914577743f,  0.91700404f};

// max(x, 0) less |x| times the normal distribution's tail. That is the eighth power of a minimax
// polynomial, so there is no division. Within 2e-7, or as near as x can say. Every step is done
// for all N before the next, since it waits for the one before.
template <int N>
CONVSERVE_INLINE void gelu(Vec (&x)[N]) {
  Vec size[N], tail[N];
  const auto step = [&](Vec(&results)[N], auto value) CONVSERVE_LAMBDA {
    unroll<N>([&](auto i) CONVSERVE_LAMBDA { results[i] = in_turn(value(i)); });
  };
  step(size, [&](int i) CONVSERVE_LAMBDA { return at_most(abs(x[i]), splat(8.f)); });
  step(tail, [&](int) CONVSERVE_LAMBDA { return splat(kTailRoot[0]); });
  unroll<8>([&](auto power) CONVSERVE_LAMBDA {
    step(tail, [&](int i) CONVSERVE_LAMBDA {
      return mul_add(tail[i], size[i], CONVSERVE_ADDEND(kTailRoot[power.value + 1]));
    });
  });
  unroll<3>([&](auto) CONVSERVE_LAMBDA {
    step(tail, [&](int i) CONVSERVE_LAMBDA { return tail[i] * tail[i]; });
  });
  step(x,
       [&](int i) CONVSERVE_LAMBDA { return mul_add(-size[i], tail[i], at_least(x[i], zero())); });
}

CONVSERVE_INLINE Vec gelu(Vec x) {
  Vec one[] = {x};
  gelu(one);
  return one[0];
}

CONVSERVE_INLINE Vec erf(Vec x) { return tanh(normal_logit(x * 1.41421356f, 0.5f)); }

// log((1 + s) / (1 - s)), for |s| up to 0.2.
CONVSERVE_INLINE Vec log_ratio(Vec s) {
  return s * polynomial(s * s, 2 / 9.f, 2 / 7.f, 2 / 5.f, 2 / 3.f, 2.f);
}

CONVSERVE_INLINE Vec log(Vec x) {
  const auto tiny = x < splat(0x1p-126f);
  const IntVec bits = (IntVec)(tiny ? x * 0x1p23f : x) & 0x7fffffff;
  const IntVec exponent = (bits - 0x3f3504f3) >> 23;  // leaves a mantissa within √2 of 1
  const Vec mantissa = (Vec)((UnsignedVec)bits - ((UnsignedVec)exponent << 23));
  const Vec powers = __builtin_convertvector(exponent, Vec) - (tiny ? splat(23.f) : zero());
  const Vec y =
      mul_add(powers, splat(0.693147181f), log_ratio((mantissa - 1.f) / (mantissa + 1.f)));
  const Vec infinity = splat(__builtin_inff());
  const Vec outside = x == zero() ? -infinity : splat(__builtin_nanf(""));
  return x > zero() ? (x == infinity ? x : y) : outside;
}

CONVSERVE_INLINE Vec softplus(Vec x) {
  const Vec small = quick_exp(-abs(x));
  const Vec rest = small < splat(0.41f) ? log_ratio(small / (small + 2.f)) : log(small + 1.f);
  return at_least(x, zero()) + rest;
}

// x * tanh(softplus(x)), as a ratio of polynomials in e^x.
CONVSERVE_INLINE Vec mish(Vec x) {
  const Vec power = quick_exp(at_most(x, splat(20.f))), top = power * (power + 2.f);
  return x * (top / (top + 2.f));
}

// e^x - 1 for x up to 0.
CONVSERVE_INLINE Vec expm1(Vec x) {
  const Vec near = x * polynomial(x, 1 / 720.f, 1 / 120.f, 1 / 24.f, 1 / 6.f, 0.5f, 1.f);
  return x > splat(-0.25f) ? near : quick_exp(x) - 1.f;
}

}  // namespace convserve::CONVSERVE_ISA
