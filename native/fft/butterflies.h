// Fourier transforms of many sequences at once, one in each lane, in place.
//
// The forward transform leaves its frequencies in bit-reversed order, and the inverse takes them
// so: a convolution never needs them sorted. Neither divides by the length, a power of two.
//
// twiddles  for each length n, from float 6 * n / 4 on: exp(-2 pi i j k / n), for each j under
//           n / 4 and each k from 1 to 3
#pragma once

#include "common/kernel.h"

namespace convserve::CONVSERVE_ISA::fft {

struct Complex {
  Vec re, im;
};

CONVSERVE_INLINE Complex operator+(Complex a, Complex b) { return {a.re + b.re, a.im + b.im}; }
CONVSERVE_INLINE Complex operator-(Complex a, Complex b) { return {a.re - b.re, a.im - b.im}; }

// By `b`, or for the inverse by its conjugate.
template <bool Inverse = false>
CONVSERVE_INLINE Complex times(Complex a, Complex b) {
  return {mul_add(Inverse ? a.im : -a.im, b.im, a.re * b.re),
          mul_add(Inverse ? -a.re : a.re, b.im, a.im * b.re)};
}

CONVSERVE_INLINE Complex times_plus(Complex a, Complex b, Complex c) {
  return {mul_add(-a.im, b.im, mul_add(a.re, b.re, c.re)),
          mul_add(a.re, b.im, mul_add(a.im, b.re, c.im))};
}

// a - ib and a + ib.
CONVSERVE_INLINE Complex minus_i(Complex a, Complex b) { return {a.re + b.im, a.im - b.re}; }
CONVSERVE_INLINE Complex plus_i(Complex a, Complex b) { return {a.re - b.im, a.im + b.re}; }

template <bool Inverse>
CONVSERVE_INLINE void radix_4(Complex* x) {
  if constexpr (Inverse) {
    const Complex a = x[0] + x[1], b = x[0] - x[1], c = x[2] + x[3], d = x[2] - x[3];
    x[0] = a + c, x[1] = plus_i(b, d), x[2] = a - c, x[3] = minus_i(b, d);
  } else {
    const Complex a = x[0] + x[2], b = x[0] - x[2], c = x[1] + x[3], d = x[1] - x[3];
    x[0] = a + c, x[1] = a - c, x[2] = minus_i(b, d), x[3] = plus_i(b, d);
  }
}

// By exp(-2 pi i Eighths / 8), or for the inverse by its conjugate.
template <bool Inverse, int Eighths>
CONVSERVE_INLINE Complex turned(Complex a) {
  const Complex quarter = Inverse ? Complex{-a.im, a.re} : Complex{a.im, -a.re};
  if constexpr (Eighths % 2 == 0) return Eighths ? quarter : a;
  const Complex sum = Eighths == 1 ? quarter + a : quarter - a;
  return {sum.re * splat(0.70710678f), sum.im * splat(0.70710678f)};
}

// A whole transform of length 4 or 8.
template <bool Inverse, int Length>
CONVSERVE_INLINE void shortest(Complex* x) {
  if (Inverse || Length == 4) {
    unroll<Length / 4>([&](auto i) CONVSERVE_LAMBDA { radix_4<Inverse>(x + 4 * i); });
  }
  if constexpr (Length == 8) {
    unroll<4>([&](auto i) CONVSERVE_LAMBDA {
      const Complex a = x[i], b = Inverse ? turned<true, i>(x[i + 4]) : x[i + 4];
      x[i] = a + b, x[i + 4] = Inverse ? a - b : turned<false, i>(a - b);
    });
    if (!Inverse) radix_4<false>(x), radix_4<false>(x + 4);
  }
}

// Element j of the sequences is `width` floats from data + j * pitch on. Their imaginary parts lie
// `imaginary` floats further.
struct Sequences {
  float* data;
  Int pitch, width, imaginary;

  CONVSERVE_INLINE Complex get(Int at) const {
    return {load(data + at), load(data + at + imaginary)};
  }
  CONVSERVE_INLINE void put(Int at, Complex v) const {
    store(data + at, v.re);
    store(data + at + imaginary, v.im);
  }
};

// Turns each transform of `length`, among `count` elements, into four of a quarter of it; or back.
template <bool Inverse>
CONVSERVE_INLINE void quarter(const Sequences s, Int count, Int length, const float* twiddles) {
  const Int part = length / 4, step = part * s.pitch;
  for (Int j = 0; j < part; ++j) {
    const float* own = twiddles + 6 * (part + j);
    const Complex first{splat(own[0]), splat(own[1])}, second{splat(own[2]), splat(own[3])};
    const Complex turns[3] = {second, first, {splat(own[4]), splat(own[5])}};
    for (Int row = j * s.pitch; row < count * s.pitch; row += 4 * step) {
      for (Int at = row; at < row + s.width; at += kLanes) {
        Complex x[4];
        const auto turn = [&](auto i)
                              CONVSERVE_LAMBDA { x[i + 1] = times<Inverse>(x[i + 1], turns[i]); };
        unroll<4>([&](auto i) CONVSERVE_LAMBDA { x[i] = s.get(at + i * step); });
        if (Inverse) unroll<3>(turn);
        radix_4<Inverse>(x);
        if (!Inverse) unroll<3>(turn);
        unroll<4>([&](auto i) CONVSERVE_LAMBDA { s.put(at + i * step, x[i]); });
      }
    }
  }
}

// Calls body(x, first) on each `Length` elements in turn, the first of which is element `first`.
template <int Length, class Body>
CONVSERVE_INLINE void each_shortest(const Sequences s, Int count, Body&& body) {
  for (Int first = 0; first < count; first += Length) {
    for (Int at = first * s.pitch; at < first * s.pitch + s.width; at += kLanes) {
      Complex x[Length];
      unroll<Length>([&](auto i) CONVSERVE_LAMBDA { x[i] = s.get(at + i * s.pitch); });
      body(x, first);
      unroll<Length>([&](auto i) CONVSERVE_LAMBDA { s.put(at + i * s.pitch, x[i]); });
    }
  }
}

// Calls `body` with the length, 4 or 8, that is left when a transform has been quartered.
template <class Body>
CONVSERVE_INLINE void with_shortest(Int length, Body&& body) {
  __builtin_ctzll(length) % 2 ? body(Constant<8>{}) : body(Constant<4>{});
}

// All of a transform but its shortest ones.
template <bool Inverse>
CONVSERVE_INLINE void quarter_fully(const Sequences s, Int length, const float* twiddles) {
  const Int least = __builtin_ctzll(length) % 2 ? 32 : 16;
  for (Int n = Inverse ? least : length; least <= n && n <= length; n = Inverse ? n * 4 : n / 4) {
    quarter<Inverse>(s, length, n, twiddles);
  }
}

template <bool Inverse>
CONVSERVE_INLINE void transform(const Sequences s, Int length, const float* twiddles) {
  if (!Inverse) quarter_fully<false>(s, length, twiddles);
  with_shortest(length, [&](auto n) CONVSERVE_LAMBDA {
    each_shortest<n>(s, length, [&](Complex* x, Int) CONVSERVE_LAMBDA { shortest<Inverse, n>(x); });
  });
  if (Inverse) quarter_fully<true>(s, length, twiddles);
}

}  // namespace convserve::CONVSERVE_ISA::fft
