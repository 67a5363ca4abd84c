// Moves rectangles between a caller's tensor, of any layout and type, and floats in scratch.
#pragma once

#include "common/epilogue.h"

namespace convserve::CONVSERVE_ISA {

// Scratch buffers end with this many spare floats, so that whole vectors may overshoot.
inline constexpr Int kSlack = 32;

struct Box {
  Int top, left, rows, columns;
};

// Box `index` of the output, when that is cut into boxes of this size, row by row.
inline Box output_box(const Geometry& g, Int rows, Int columns, Int index) {
  const Int across = ceil_div(g.x.out_size, columns);
  const Int top = index / across * rows, left = index % across * columns;
  return {top, left, min(rows, g.y.out_size - top), min(columns, g.x.out_size - left)};
}

inline Int box_count(const Geometry& g, Int rows, Int columns) {
  return ceil_div(g.y.out_size, rows) * ceil_div(g.x.out_size, columns);
}

// How many inputs lie under `count` neighbouring outputs.
CONVSERVE_INLINE Int reach(const Axis& axis, Int count) {
  return (count - 1) * axis.stride + (axis.taps - 1) * axis.dilation + 1;
}

// The input under a box of the output. It may overhang the image.
inline Box input_box(const Axis& y, const Axis& x, const Box& box) {
  return {box.top * y.stride - y.pad, box.left * x.stride - x.pad, reach(y, box.rows),
          reach(x, box.columns)};
}

CONVSERVE_INLINE void write_zeros(float* to, Int count) {
  for (Int i = 0; i < count; i += kLanes) {
    store(to + i, zero());
    asm("");  // or the loop becomes a call of memset, which is slow for a vector or two
  }
}

// Reads no item beyond the last, but may write up to a vector too many.
template <class Item>
CONVSERVE_INLINE void read_items(const Item* from, Int step, Int count, float* to) {
  if (step == 1 && count >= kLanes) {
    for (Int i = 0; i < count - kLanes; i += kLanes) store(to + i, load(from + i));
    store(to + count - kLanes, load(from + count - kLanes));
  } else if (step == 1) {
    store(to, load(from, static_cast<int>(count)));
  } else if (step == 2 && count > kLanes) {
    for (Int i = 0; i < count - kLanes; i += kLanes) {
      store(to + i, evens(load(from + 2 * i), load(from + 2 * i + kLanes)));
    }
    const Item* last = from + 2 * (count - kLanes) - 1;
    store(to + count - kLanes, odds(load(last), load(last + kLanes)));
  } else if constexpr (std::is_same_v<Item, Half>) {
    for (Int i = 0; i < count; ++i) to[i] = load(from + i * step, 1)[0];
  } else {
#pragma GCC unroll 4
    for (Int i = 0; i < count; ++i) to[i] = from[i * step];
  }
}

// Reads a box of the padded input, in which neighbouring columns lie `step` pixels apart.
// A pixel is one item, or with a step of 1 all the `pixel` channels of an nhwc tensor.
class WindowReader {
 public:
  WindowReader(const View& src, const Geometry& g, const Box& box, Int step = 1, Int pixel = 1)
      : src_(src),
        g_(g),
        box_(box),
        step_(step),
        pixel_(pixel),
        first_(min(ceil_div(max(-box.left, 0), step), box.columns)),
        end_(max(first_, min(ceil_div(max(g.x.size - box.left, 0), step), box.columns))) {}

  // `plane` is the item at which the image's pixel (0, 0) lies. With `ahead`, each row asks for
  // the one that many further down: the processor does not foresee short runs on separate pages.
  void read(Int plane, float* to, Int pitch, Int ahead = 0) const {
    with_items(src_.data, src_.dtype,
               [&](const auto* items) { read_rows(items + plane, to, pitch, ahead); });
  }

 private:
  template <class Item>
  __attribute__((noinline)) void read_rows(const Item* plane, float* to, Int pitch,
                                           Int ahead) const {
    const Int before = first_ * pixel_, inside = (end_ - first_) * pixel_;
    const Int after = (box_.columns - end_) * pixel_, height = g_.y.size, row_step = src_.row;
    const Int start = (box_.left + first_ * step_) * src_.column;
    const Int item_step = pixel_ > 1 ? 1 : step_ * src_.column;
    const PaddingMode padding = g_.padding;
    for (Int i = box_.top, end = i + box_.rows; i < end; ++i, to += pitch) {
      const Int y = padded_index(i, height, padding);
      if (y < 0) {
        write_zeros(to, before + inside + after);
        continue;
      }
      const Item* row = plane + y * row_step;
      if (ahead && i + ahead < end)
        prefetch_items(row, start + ahead * row_step, inside * item_step);
      padding == PaddingMode::zeros ? write_zeros(to, before) : read_margin(row, 0, first_, to);
      if (inside) read_items(row + start, item_step, inside, to + before);
      padding == PaddingMode::zeros ? write_zeros(to + before + inside, after)
                                    : read_margin(row, end_, box_.columns, to);
    }
  }

  template <class Item>
  __attribute__((noinline)) void read_margin(const Item* row, Int first, Int end, float* to) const {
    for (Int i = first; i < end; ++i) {
      const Int x = padded_index(box_.left + i * step_, g_.x.size, g_.padding);
      const Item* from = row + x * src_.column;
      if constexpr (!std::is_same_v<Item, Half>) {
        if (pixel_ < kLanes) {
          for (Int c = 0; c < pixel_; ++c) to[i * pixel_ + c] = from[c];
          continue;
        }
      }
      read_items(from, 1, pixel_, to + i * pixel_);
    }
  }

  const View& src_;
  const Geometry& g_;
  Box box_;
  Int step_, pixel_;
  Int first_, end_;  // the columns that lie inside the image
};

// Completes `count` sums into outputs that lie `step` items apart. `sums` has slack, and is spoilt.
inline void finish_run(const Epilogue& epilogue, float* sums, Int offset, Int step, Int count) {
  const View& dst = epilogue.dst;
  const Int most = step == 1 ? kLanes : 1;
  for (Int i = 0; epilogue.residual && i < count; i += most) {
    const int lanes = lanes_of(min(most, count - i));
    const Vec residual = load_items(epilogue.residual, dst.dtype, offset + i * step, lanes);
    store(sums + i, load(sums + i) + residual, lanes);
  }
  epilogue.activation.map(sums, 0, 1, count);
  const Vec low = splat(epilogue.activation.low()), high = splat(epilogue.activation.high());
  with_items(dst.data, dst.dtype, [&](auto* items) {
    Int i = 0;
    for (; step == 1 && i + 4 * kLanes <= count; i += 4 * kLanes) {
      Vec four[4];
      unroll<4>([&](auto v)
                    CONVSERVE_LAMBDA { four[v] = clamp(load(sums + i + v * kLanes), low, high); });
      store_four(items + offset + i, four);
    }
    for (; step == 1 && i + kLanes <= count; i += kLanes) {
      store_rounded(items + offset + i, clamp(load(sums + i), low, high), kLanes);
    }
    for (; i < count; i += most) {
      const Vec v = clamp(load(sums + i), low, high);
      store_rounded(items + offset + i * step, v, lanes_of(min(most, count - i)));
    }
  });
}

template <class Item>
CONVSERVE_INLINE Item* take_with_slack(Scratch& scratch, Int count) {
  return scratch.take<Item>(count + kSlack);
}

}  // namespace convserve::CONVSERVE_ISA
