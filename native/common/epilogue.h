// What every convolution ends with, once it has its sums and bias: residual, activation and
// the output's type.
#pragma once

#include "common/tensor.h"

namespace convserve::CONVSERVE_ISA {

enum class ActivationKind : Int { none, clip, leaky_relu, sigmoid, silu, hard_sigmoid, hard_swish };

// For `none`, alpha and beta are the infinities, so that it may be run as a clip.
struct Activation {
  ActivationKind kind;
  double alpha, beta;
};

CONVSERVE_INLINE Vec activate(Vec v, ActivationKind kind, Vec alpha, Vec beta) {
  const Vec one = splat(1.f);
  switch (kind) {
    case ActivationKind::none:
      return v;
    case ActivationKind::clip:
      return clamp(v, alpha, beta);
    case ActivationKind::leaky_relu:
      return v < zero() ? v * alpha : v;
    case ActivationKind::sigmoid:
      return one / (one + exp(-v));
    case ActivationKind::silu:
      return v / (one + exp(-v));
    case ActivationKind::hard_sigmoid:
      return clamp(mul_add(v, alpha, beta), zero(), one);
    case ActivationKind::hard_swish:
      return v * clamp(mul_add(v, splat(1 / 6.f), splat(0.5f)), zero(), one);
  }
  __builtin_unreachable();
}

struct Epilogue {
  View dst;
  void* residual;  // null, or laid out and typed as dst
  Activation activation;

  bool is_plain() const {
    return dst.dtype == Dtype::float32 && activation.kind <= ActivationKind::clip;
  }
};

// finish(offset, v, count) completes `count` neighbouring outputs from item `offset` on.
// This one is for a plain epilogue, and is small enough to inline into a register tile.
struct PlainFinish {
  CONVSERVE_INLINE explicit PlainFinish(const Epilogue& epilogue)
      : dst(epilogue.dst.floats()),
        residual(static_cast<const float*>(epilogue.residual)),
        low(splat(static_cast<float>(epilogue.activation.alpha))),
        high(splat(static_cast<float>(epilogue.activation.beta))) {}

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

// The same for every epilogue, at the price of a call.
struct AnyFinish {
  explicit AnyFinish(const Epilogue& epilogue)
      : epilogue(epilogue),
        alpha(splat(static_cast<float>(epilogue.activation.alpha))),
        beta(splat(static_cast<float>(epilogue.activation.beta))) {}

  __attribute__((noinline)) void operator()(Int offset, Vec v, int count = kLanes) const {
    const View& dst = epilogue.dst;
    if (epilogue.residual) v += load_items(epilogue.residual, dst.dtype, offset, count);
    v = activate(v, epilogue.activation.kind, alpha, beta);
    if (dst.dtype == Dtype::float32) return store(dst.floats() + offset, v, count);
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
