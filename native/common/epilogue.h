// What every convolution ends with, once it has its sums and bias: residual, activation and
// the output's type.
#pragma once

#include "common/function.h"
#include "common/tensor.h"

namespace convserve::CONVSERVE_ISA {

// Without a function it clips to [alpha, beta], which is cheap enough to do in registers.
struct Activation {
  const Function* function;
  double alpha, beta;
  CONVSERVE_FIELDS(function, alpha, beta)

  float low() const { return function ? -kInfinity : static_cast<float>(alpha); }
  float high() const { return function ? kInfinity : static_cast<float>(beta); }

  // Applies the function, if there is one, to values that were just stored and are still in cache.
  CONVSERVE_INLINE void map(float* values, Int stride, Int rows, Int columns) const {
    if (!function) return;
    function->of_floats({{values, stride},
                         {{values, stride}},
                         rows,
                         columns,
                         static_cast<float>(alpha),
                         static_cast<float>(beta)});
  }
};

struct Epilogue {
  View dst;
  void* residual;  // null, or laid out and typed as dst
  Activation activation;
  CONVSERVE_FIELDS(dst, residual, activation)

  // Whether a PlainFinish serves, followed by `map`.
  bool is_plain() const { return dst.dtype == Dtype::float32; }

  CONVSERVE_INLINE void map(Int offset, Int stride, Int rows, Int columns) const {
    if (is_plain()) activation.map(dst.floats() + offset, stride, rows, columns);
  }
};

// finish(offset, v, count) completes `count` neighbouring outputs from item `offset` on.
// This one is for a plain epilogue, and is small enough to inline into a register tile.
struct PlainFinish {
  CONVSERVE_INLINE explicit PlainFinish(const Epilogue& epilogue)
      : dst(epilogue.dst.floats()),
        residual(static_cast<const float*>(epilogue.residual)),
        low(splat(epilogue.activation.low())),
        high(splat(epilogue.activation.high())) {}

  CONVSERVE_INLINE void operator()(Int offset, Vec v) const {
    if (residual) v += load(residual + offset);
    store(dst + offset, clamp(v, low, high));
  }

  CONVSERVE_INLINE void operator()(Int offset, Vec v, int count) const {
    if (residual) v += load(residual + offset, count);
    store(dst + offset, clamp(v, low, high), count);
  }

  float* dst;
  const float* residual;
  Vec low, high;
};

// The same for every epilogue, at the price of a call. It too leaves a plain one's function to
// `map`.
struct AnyFinish {
  explicit AnyFinish(const Epilogue& epilogue)
      : epilogue(epilogue),
        alpha(splat(static_cast<float>(epilogue.activation.alpha))),
        beta(splat(static_cast<float>(epilogue.activation.beta))) {}

  __attribute__((noinline)) void operator()(Int offset, Vec v, int count = kLanes) const {
    const View& dst = epilogue.dst;
    if (epilogue.residual) v += load_items(epilogue.residual, dst.dtype, offset, count);
    const Function* function = epilogue.activation.function;
    if (!function) v = clamp(v, alpha, beta);
    if (epilogue.is_plain()) return store(dst.floats() + offset, v, count);
    if (function) v = function->of_vector(v, alpha, beta);
    store_items(dst.data, dst.dtype, offset, v, count);
  }

  const Epilogue& epilogue;
  Vec alpha, beta;
};

// Calls `body` with the quickest finish that serves.
template <class Body>
CONVSERVE_INLINE void with_finish(const Epilogue& epilogue, Body&& body) {
  if (epilogue.is_plain()) {
    body(PlainFinish(epilogue));
  } else {
    body(AnyFinish(epilogue));
  }
}

}  // namespace convserve::CONVSERVE_ISA
