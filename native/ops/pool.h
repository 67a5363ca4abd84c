// The windows of max and average pooling.
#pragma once

#include "ops/pixels.h"

namespace convserve::CONVSERVE_ISA::pooling {

struct Window {
  Int taps, stride, gap, before, after;
  CONVSERVE_FIELDS(taps, stride, gap, before, after)
};

template <class Item>
struct Arguments {
  PixelsOf<Item> pixels;
  Window y, x;
  Int count_padding;
  CONVSERVE_FIELDS(pixels, y, x, count_padding)
};

// The taps of one window that lie inside the input.
struct Span {
  Int first, count, divisor;

  Span(const Window& window, Int output, Int size, bool count_padding) {
    const Int start = output * window.stride - window.before;
    const auto taps_before = [&](Int limit) {
      const Int room = max(0, limit - start);
      return min(window.taps, window.gap == 1 ? room : ceil_div(room, window.gap));
    };
    const Int skipped = taps_before(0);
    count = taps_before(size) - skipped;
    first = count ? start + skipped * window.gap : 0;
    divisor = count_padding ? taps_before(size + window.after) : count;
  }
};

struct Patch {
  Int rows, row_step, columns, column_step;
  float weight;
};

// Calls body(window's first pixel, output pixel, patch, first channel, end) along the task's row.
template <class Item, class Body>
CONVSERVE_INLINE void each_window(const Arguments<Item>& a, Task task, Body body) {
  const auto p = a.pixels;
  const auto row = p.row(task.index);
  const Span rows(a.y, row.y, p.height, a.count_padding);
  for (Int x = 0; x < p.out_width; ++x) {
    const Span columns(a.x, x, p.width, a.count_padding);
    const Patch patch{rows.count, a.y.gap * p.width * p.pitch, columns.count, a.x.gap * p.pitch,
                      1.f / max(1, rows.divisor * columns.divisor)};
    const Int corner = (row.image * p.height + rows.first) * p.width + columns.first;
    body(p.src + corner * p.pitch, p.output(row, x), patch, row.first_channel, row.end_channel);
  }
}

}  // namespace convserve::CONVSERVE_ISA::pooling
