// The end of a convolution in half arithmetic, whose output is nhwc halves.
#pragma once

#include "common/epilogue.h"
#include "simd/half.h"

namespace convserve::CONVSERVE_ISA {

// The activations that are computed in half. Any other is `widened` to floats while in cache.
CONVSERVE_ENUM(HalfFunction, widened, leaky_relu, sigmoid, silu, hard_sigmoid, hard_swish, gelu,
               gelu_tanh)

// Applies the activation's function, if it has one, in place. Only `columns` of a row are touched.
void map_halves(const Activation& activation, HalfFunction function, Rows<Half> values, Int rows,
                Int columns);

// An activation's bounds. One that is infinite costs nothing.
struct HalfClip {
  enum Sides : Int { kNone, kLow, kBoth };

  explicit HalfClip(const Activation& it)
      : low(splat_half(it.low())),
        high(splat_half(it.high())),
        sides(it.high() != kInfinity   ? kBoth
              : it.low() != -kInfinity ? kLow
                                       : kNone) {}

  template <int N>
  CONVSERVE_INLINE void operator()(HalfVec (&values)[N]) const {
    if (sides == kNone) return;
    unroll<N>([&](auto i) CONVSERVE_LAMBDA { values[i] = max(values[i], low); });
    if (sides == kLow) return;
    unroll<N>([&](auto i) CONVSERVE_LAMBDA { values[i] = min(values[i], high); });
  }

  HalfVec low, high;
  Sides sides;
};

CONVSERVE_INLINE Half* halves_of(const View& view) { return static_cast<Half*>(view.data); }

// Null if there is none.
CONVSERVE_INLINE const Half* residual_at(const Epilogue& epilogue, Int offset) {
  return epilogue.residual ? static_cast<const Half*>(epilogue.residual) + offset : nullptr;
}

CONVSERVE_INLINE bool is_nhwc_halves(const View& view) {
  return view.dtype == Dtype::float16 && view.channel == 1;
}

}  // namespace convserve::CONVSERVE_ISA
