// Max and average pooling.
#include "ops/pixels.h"

namespace convserve::CONVSERVE_ISA {
namespace {

struct Window {
  Int taps, stride, gap, before, after;
  CONVSERVE_FIELDS(taps, stride, gap, before, after)
};

struct Arguments {
  Pixels pixels;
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

template <bool Max, int Vectors>
CONVSERVE_INLINE void reduce(const float* from, float* to, const Patch& patch, int lanes) {
  Vec total[Vectors];
  unroll<Vectors>([&](auto v) CONVSERVE_LAMBDA { total[v] = splat(Max ? -__builtin_inff() : 0); });
  for (Int i = 0; i < patch.rows; ++i) {
    // A row is summed apart, so that rounding grows with the side and not the area.
    Vec row[Vectors] = {};
    for (Int j = 0; j < patch.columns; ++j) {
      const float* pixel = from + i * patch.row_step + j * patch.column_step;
      unroll<Vectors>([&](auto v) CONVSERVE_LAMBDA {
        const Vec x = load_lanes(pixel + v * kLanes, lanes);
        if constexpr (Max) {
          total[v] = max(total[v], x);
        } else {
          row[v] += x;
        }
      });
    }
    if constexpr (!Max) unroll<Vectors>([&](auto v) CONVSERVE_LAMBDA { total[v] += row[v]; });
  }
  unroll<Vectors>([&](auto v) CONVSERVE_LAMBDA {
    store(to + v * kLanes, Max ? total[v] : total[v] * splat(patch.weight), lanes);
  });
}

template <bool Max>
void pool(const Arguments& a, Task task) {
  const Pixels p = a.pixels;
  const Pixels::Row row = p.row(task.index);
  const Span rows(a.y, row.y, p.height, a.count_padding);
  for (Int x = 0; x < p.out_width; ++x) {
    const Span columns(a.x, x, p.width, a.count_padding);
    const Patch patch{rows.count, a.y.gap * p.width * p.pitch, columns.count, a.x.gap * p.pitch,
                      1.f / max(1, rows.divisor * columns.divisor)};
    const Int corner = (row.image * p.height + rows.first) * p.width + columns.first;
    const float* from = p.src + corner * p.pitch;
    float* to = p.output(row, x);
    Int c = row.first_channel;
    for (; c + 4 * kLanes <= row.end_channel; c += 4 * kLanes) {
      reduce<Max, 4>(from + c, to + c, patch, kLanes);
    }
    for (; c < row.end_channel; c += kLanes) {
      reduce<Max, 1>(from + c, to + c, patch, lanes_of(row.end_channel - c));
    }
  }
}

CONVSERVE_KERNEL("max_pool", pool<true>);
CONVSERVE_KERNEL("average_pool", pool<false>);

}  // namespace
}  // namespace convserve::CONVSERVE_ISA
