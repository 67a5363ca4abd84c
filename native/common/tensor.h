// Tensors and convolution geometry as kernel arguments; cpu/runtime/arguments.py builds them.
#pragma once

#include "common/kernel.h"

namespace convserve::CONVSERVE_ISA {

CONVSERVE_ENUM(Dtype, float32, float16, uint8, uint16, int16, int32, int64, bool_)

// Item (n, c, y, x) is item n * image + c * channel + y * row + x * column of `data`.
struct View {
  void* data;
  Dtype dtype;
  Int image, channel, row, column;
  CONVSERVE_FIELDS(data, dtype, image, channel, row, column)

  float* floats() const { return static_cast<float*>(data); }
};

// Calls `body` with `data` as a pointer to its type, which stores real numbers.
template <class Body>
CONVSERVE_INLINE auto with_items(void* data, Dtype dtype, Body&& body) {
  if (dtype == Dtype::float32) return body(static_cast<float*>(data));
  if (dtype == Dtype::float16) return body(static_cast<Half*>(data));
  if (dtype == Dtype::uint8) return body(static_cast<std::uint8_t*>(data));
  if (dtype == Dtype::int16) return body(static_cast<std::int16_t*>(data));
  CONVSERVE_EXPECT(dtype == Dtype::uint16);
  return body(static_cast<std::uint16_t*>(data));
}

// `count` <= kLanes items of any type, from item `offset` on.
inline Vec load_items(void* data, Dtype dtype, Int offset, int count) {
  return with_items(data, dtype, [&](const auto* items) { return load(items + offset, count); });
}

// Integers round to nearest even and saturate, and a NaN becomes 0.
template <class Item>
CONVSERVE_INLINE void store_rounded(Item* p, Vec v, int count) {
  if constexpr (std::is_unsigned_v<Item>) {
    v = round_small(at_most(v > zero() ? v : zero(), splat(static_cast<Item>(-1))));
  } else if constexpr (std::is_integral_v<Item>) {
    v = round_small(clamp(v == v ? v : zero(), splat(INT16_MIN), splat(INT16_MAX)));
  }
  store(p, v, count);
}

// The same for four whole vectors. An instruction set's header may have a quicker overload.
template <class Item>
CONVSERVE_INLINE void store_four(Item* p, const Vec* v) {
  unroll<4>([&](auto i) CONVSERVE_LAMBDA { store_rounded(p + i * kLanes, v[i], kLanes); });
}

inline void store_items(void* data, Dtype dtype, Int offset, Vec v, int count) {
  with_items(data, dtype, [&](auto* items) { store_rounded(items + offset, v, count); });
}

CONVSERVE_ENUM(PaddingMode, zeros, reflect, replicate, circular, symmetric)

// One spatial axis of a convolution. Tap t of output o reads o * stride + t * dilation - pad.
struct Axis {
  Int size, out_size, taps, stride, dilation, pad;
  CONVSERVE_FIELDS(size, out_size, taps, stride, dilation, pad)
};

struct Geometry {
  Int batch, groups;
  Int channels, out_channels;  // of one group
  Axis y, x;
  PaddingMode padding;
  CONVSERVE_FIELDS(batch, groups, channels, out_channels, y, x, padding)
};

// The pixel that stands at `index` of a padded axis, however far outside, or -1 for a zero.
CONVSERVE_INLINE Int padded_index(Int index, Int size, PaddingMode mode) {
  if (index >= 0 && index < size) return index;
  if (mode == PaddingMode::zeros) return -1;
  if (mode == PaddingMode::replicate || size == 1) return index < 0 ? 0 : size - 1;
  const Int edge = mode == PaddingMode::symmetric;  // whether a mirror repeats it
  const Int period = mode == PaddingMode::circular ? size : 2 * (size - 1 + edge);
  if (index < -period || index >= period) index %= period;
  const Int phase = index < 0 ? index + period : index;
  return phase < size ? phase : period - edge - phase;
}

}  // namespace convserve::CONVSERVE_ISA
