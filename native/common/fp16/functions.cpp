// Activations in half arithmetic. Each is within about 1e-3 of the larger of its result and
// min(|x|, 1), and passes a NaN on.
#include "common/fp16/epilogue.h"

namespace convserve::CONVSERVE_ISA {
namespace {

// Vectors that go through each step together, so that none waits for the step before.
constexpr int kTogether = 4;
using Vectors = HalfVec[kTogether];

template <class Body>
CONVSERVE_INLINE void each(Body body) {
  unroll<kTogether>(body);
}

constexpr HalfVec all(float16_t x) { return HalfVec{x, x, x, x, x, x, x, x}; }

// The coefficients are those of the highest power first.
template <int N>
CONVSERVE_INLINE void polynomial(const Vectors& x, const HalfVec (&coefficients)[N], Vectors& y) {
  each([&](int i) CONVSERVE_LAMBDA { y[i] = coefficients[0]; });
  unroll<N - 1>([&](auto k) CONVSERVE_LAMBDA {
    Vectors next;
    each([&](int i) CONVSERVE_LAMBDA { next[i] = load_again(&coefficients[k + 1]); });
    each([&](int i) CONVSERVE_LAMBDA { y[i] = mul_add(y[i], x[i], next[i]); });
  });
}

// x * F(x) for a symmetric distribution F, which is max(x, 0) - |x| * F(-|x|). A root of that
// tail is nearly a polynomial, so no exponential or division is needed. The fits are minimax.
template <int Squarings, int N>
CONVSERVE_INLINE void gated(Vectors& x, const HalfVec (&root)[N], double reach) {
  Vectors size, tail;
  each([&](int i) CONVSERVE_LAMBDA { size[i] = abs(x[i]); });
  // Unlike max(x, 0), this makes a NaN of minus infinity, as the product does.
  each([&](int i) CONVSERVE_LAMBDA { x[i] = (x[i] + size[i]) * splat_half(0.5); });
  each([&](int i) CONVSERVE_LAMBDA { size[i] = min(size[i], splat_half(reach)); });
  polynomial(size, root, tail);
  unroll<Squarings>(
      [&](auto) CONVSERVE_LAMBDA { each([&](int i) CONVSERVE_LAMBDA { tail[i] *= tail[i]; }); });
  each([&](int i) CONVSERVE_LAMBDA { x[i] = mul_sub(size[i], tail[i], x[i]); });
}

constexpr HalfVec kLogisticFourthRoot[] = {all(3.004074e-5), all(-8.163452e-4), all(7.827759e-3),
                                           all(-0.02381897), all(-0.10418701),  all(0.8408203)};
constexpr HalfVec kNormalRoot[] = {all(-5.897522e-3), all(0.04782104), all(-0.07177734),
                                   all(-0.2788086), all(0.7070312)};
constexpr HalfVec kPowerOfTwo[] = {all(0.05517578), all(0.2426758), all(0.6933594), all(1)};

// From e^-|x|, so that a small result keeps its digits and nothing overflows.
CONVSERVE_INLINE void sigmoid(Vectors& x) {
  const HalfVec rounder = splat_half(1536 + 15), slope = splat_half(1.44269504);
  Vectors shifted, fraction, power;
  each([&](int i) CONVSERVE_LAMBDA {
    const HalfVec size = min(abs(x[i]), splat_half(10.4));  // there the exponent's bits are 0
    shifted[i] = mul_sub(size, slope, rounder);
    fraction[i] = mul_sub(size, slope, rounder - shifted[i]);
  });
  polynomial(fraction, kPowerOfTwo, power);
  each([&](int i) CONVSERVE_LAMBDA {
    const HalfVec small = power[i] * (HalfVec)((uint16x8_t)shifted[i] << 10);
    x[i] = vbslq_f16(vcgezq_f16(x[i]), splat_half(1), small) / (small + splat_half(1));
  });
}

CONVSERVE_INLINE HalfVec ramp(HalfVec x, HalfVec slope, HalfVec middle) {
  return min(max(mul_add(x, slope, middle), HalfVec{}), splat_half(1));
}

template <class Compute>
__attribute__((noinline)) void map_rows(Rows<Half> values, Int rows, Int columns, Compute compute) {
  for (Int first = 0; first < rows; first += kTogether) {
    Half* row[kTogether];  // past the end the last is repeated, which loads before any store
    each([&](int i) CONVSERVE_LAMBDA {
      row[i] = values.items + min(first + i, rows - 1) * values.stride;
    });
    each_half_vector(columns, [&](Int at, auto... lanes) CONVSERVE_LAMBDA {
      asm("" : "+r"(at));  // one index, in place of a pointer to step for each row
      Vectors x;
      each([&](int i) CONVSERVE_LAMBDA { x[i] = load_halves(row[i] + at, lanes...); });
      compute(x);
      each([&](int i) CONVSERVE_LAMBDA { store_halves(row[i] + at, x[i], lanes...); });
    });
  }
}

void map_widened(const Activation& activation, Rows<Half> values, Int rows, Int columns) {
  constexpr Int kPiece = 256;
  float wide[kPiece];
  for (Int row = 0; row < rows; ++row) {
    for (Int first = 0; first < columns; first += kPiece) {
      Half* piece = values.items + row * values.stride + first;
      const Int count = min(kPiece, columns - first);
      each_half_vector(count, [&](Int at, auto... lanes) CONVSERVE_LAMBDA {
        const HalfVec x = load_halves(piece + at, lanes...);
        store(wide + at, widen_low(x));
        store(wide + at + kLanes, widen_high(x));
      });
      activation.map(wide, 0, 1, count);
      each_half_vector(count, [&](Int at, auto... lanes) CONVSERVE_LAMBDA {
        store_halves(piece + at, narrow(load(wide + at), load(wide + at + kLanes)), lanes...);
      });
    }
  }
}

}  // namespace

void map_halves(const Activation& activation, HalfFunction function, Rows<Half> values, Int rows,
                Int columns) {
  if (!activation.function) return;
  // Rows with no gaps between them are cut anew, into a few long ones.
  if (const Int count = rows * columns, length = count / (kTogether * kHalfLanes) * kHalfLanes;
      values.stride == columns && length > columns) {
    map_halves(activation, function, {values.items, length}, kTogether, length);
    const Int done = kTogether * length;
    return map_halves(activation, function, {values.items + done, 0}, 1, count - done);
  }
  const auto map = [&](auto compute) { map_rows(values, rows, columns, compute); };
  const auto map_each = [&](auto compute) {
    map([=](Vectors& x)
            CONVSERVE_LAMBDA { each([&](int i) CONVSERVE_LAMBDA { x[i] = compute(x[i]); }); });
  };
  switch (function) {
    case HalfFunction::widened:
      return map_widened(activation, values, rows, columns);
    case HalfFunction::leaky_relu:
      return map_each([slope = splat_half(activation.alpha)](HalfVec x)
                          CONVSERVE_LAMBDA { return vbslq_f16(vcltzq_f16(x), x * slope, x); });
    case HalfFunction::hard_sigmoid:
      return map_each([slope = splat_half(activation.alpha), middle = splat_half(activation.beta)](
                          HalfVec x) CONVSERVE_LAMBDA { return ramp(x, slope, middle); });
    case HalfFunction::hard_swish:
      return map_each([](HalfVec x) CONVSERVE_LAMBDA {
        return x * ramp(x, splat_half(1 / 6.0), splat_half(0.5));
      });
    case HalfFunction::sigmoid:
      return map([](Vectors& x) CONVSERVE_LAMBDA { sigmoid(x); });
    case HalfFunction::silu:
      return map([](Vectors& x) CONVSERVE_LAMBDA { gated<2>(x, kLogisticFourthRoot, 10); });
    case HalfFunction::gelu:
    case HalfFunction::gelu_tanh:  // the two differ by less than a half's rounding
      return map([](Vectors& x) CONVSERVE_LAMBDA { gated<1>(x, kNormalRoot, 4); });
  }
}

}  // namespace convserve::CONVSERVE_ISA
