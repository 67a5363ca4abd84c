#include "fft/outliers.h"

namespace convserve::CONVSERVE_ISA::fft {
namespace {

// As bits, 2^100: a tile's sum of smaller values cannot overflow.
constexpr std::int32_t kLargest = (127 + 100) << 23;

CONVSERVE_INLINE IntVec magnitude(Vec v) { return (IntVec)v & INT32_MAX; }

bool has_outliers(const float* values, Int count) {
  IntVec largest{};
  for (Int i = 0; i < count; i += kLanes) {
    const IntVec size = magnitude(load(values + i));
    largest = size > largest ? size : largest;
  }
  return sum_lanes(largest > kLargest ? splat(1) : zero()) != 0;
}

void add_row(const Axis& x, const float* outliers, const float* weights, int lanes, float* sums,
             Int step) {
  // Nothing changes a NaN, so an image that is full of them costs little.
  int settled = 0;
  while (settled < lanes && __builtin_isnan(sums[settled * step])) ++settled;
  if (settled == lanes) return;
  Vec added = zero();
  for (Int tap = 0; tap < x.taps; ++tap) {
    added = mul_add(load(outliers + tap * x.dilation), splat(weights[tap]), added);
  }
  float each[kLanes];
  store(each, added);
  for (int lane = 0; lane < lanes; ++lane) sums[lane * step] += each[lane];
}

}  // namespace

bool remove_outliers(float* values, Int count) {
  if (!has_outliers(values, count)) return false;
  for (Int i = 0; i < count; i += kLanes) {
    const Vec v = load(values + i);
    store(values + i, magnitude(v) > kLargest ? zero() : v);
  }
  return true;
}

void add_outliers(const View& src, const Geometry& g, Int plane, const float* filter,
                  const Box& box, Sums sums, float* row) {
  const Box input = input_box(g.y, g.x, box);
  for (Int i = 0; i < input.rows; ++i) {
    WindowReader(src, g, {input.top + i, input.left, 1, input.columns}).read(plane, row, 0);
    store(row + input.columns, zero());
    if (!has_outliers(row, input.columns)) continue;
    for (Int j = 0; j < input.columns; j += kLanes) {
      const Vec v = load(row + j);
      store(row + j, magnitude(v) > kLargest ? v : zero());
    }
    for (Int j = 0, next = 0; j < box.columns; j += kLanes) {
      next = max(next, j);
      while (next < input.columns && row[next] == 0) ++next;
      if (next >= min(j + reach(g.x, kLanes), input.columns)) continue;
      for (Int tap = 0, y = i; tap < g.y.taps && y >= 0; ++tap, y -= g.y.dilation) {
        if (y >= box.rows) continue;
        add_row(g.x, row + j, filter + tap * g.x.taps, lanes_of(box.columns - j),
                sums.data + y * sums.row + j * sums.column, sums.column);
      }
    }
  }
}

}  // namespace convserve::CONVSERVE_ISA::fft
