// Moves pixels between a tensor, in any form, and scratch, where a pixel's channels lie side
// by side as floats. Kernels that are vectorised across channels read and write through these.
#pragma once

#include "common/epilogue.h"

namespace convserve::CONVSERVE_ISA {

// `count` coordinates: first, first + step, and so on.
struct Span {
  Int first, count, step = 1;
};

// One of `parts` nearly equal parts of `count` items.
inline Span share(Int count, Int part, Int parts) {
  const Int size = count / parts, larger = count % parts;
  return {part * size + min(part, larger), size + (part < larger)};
}

// The input coordinates that one tap reads for these outputs.
inline Span tap_span(const Axis& axis, Span outputs, Int tap) {
  return {outputs.first * axis.stride + tap * axis.dilation - axis.pad, outputs.count, axis.stride};
}

// The part of a span inside [0, size) is its items from `begin` up to `end`.
struct Inside {
  CONVSERVE_INLINE Inside(Span span, Int size) {
    const auto below = [&](Int limit) {
      const Int distance = max(limit - span.first, 0);
      return min(span.count, span.step == 1 ? distance : ceil_div(distance, span.step));
    };
    begin = below(0);
    end = below(size);
  }

  Span of(Span span) const { return {span.first + begin * span.step, end - begin, span.step}; }

  Int begin, end;
};

struct Patch {
  Int image;
  Span rows, columns, channels;  // channels have a step of 1
};

// Channel c of the patch's pixel (i, j) is at data[i * row + j * pixel + c].
struct Staged {
  float* data;
  Int row, pixel;
};

// The patch may reach into the padding, however far. Channels are written in whole vectors.
void gather_pixels(const View& src, const Geometry& geometry, const Patch& patch, Staged to);

// Adds the patch's channels' bias, unless that is null, and applies the epilogue. Channels and
// bias are read in whole vectors. Columns have a step of 1, and may run on into later rows.
void finish_pixels(const Epilogue& epilogue, const float* bias, const Patch& patch, Staged from);

template <int... Lane>
CONVSERVE_INLINE Vec load_lanes(const float* p, Int step, std::integer_sequence<int, Lane...>) {
  return Vec{p[Lane * step]...};
}

// `count` items, `step` apart; nothing beyond the last is touched.
template <class Item>
CONVSERVE_INLINE Vec load_every(const Item* p, Int step, int count) {
  if (step == 1) return count == kLanes ? load(p) : load(p, count);
  if (step == 2) {
    if (count == kLanes) return evens(load(p), load(p + kLanes, kLanes - 1));
    const int items = 2 * count - 1;
    return items > kLanes ? evens(load(p), load(p + kLanes, items - kLanes))
                          : evens(load(p, items), zero());
  }
  if constexpr (std::is_same_v<Item, float>) {
    if (count == kLanes && step == 4) {
      const Vec last = load(p + 3 * kLanes, kLanes - 3);
      return evens(evens(load(p), load(p + kLanes)), evens(load(p + 2 * kLanes), last));
    }
    if (count == kLanes) return load_lanes(p, step, std::make_integer_sequence<int, kLanes>{});
  }
  Item items[kLanes] = {};
  for (int i = 0; i < count; ++i) items[i] = p[i * step];
  return load(items);
}

}  // namespace convserve::CONVSERVE_ISA
