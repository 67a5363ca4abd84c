// Max and average pooling of halves. An average is summed in floats.
#include "ops/pool.h"

#include "simd/half.h"

namespace convserve::CONVSERVE_ISA::pooling {
namespace {

struct Largest {
  CONVSERVE_INLINE void add(HalfVec x) { value = max(value, x); }
  CONVSERVE_INLINE void end_row() {}
  CONVSERVE_INLINE HalfVec result(float) const { return value; }

  HalfVec value = splat_half(-kInfinity);
};

// A row is summed apart, so that rounding grows with the side and not the area.
struct Average {
  CONVSERVE_INLINE void add(HalfVec x) { row[0] += widen_low(x), row[1] += widen_high(x); }
  CONVSERVE_INLINE void end_row() {
    unroll<2>([&](auto i) CONVSERVE_LAMBDA { total[i] += std::exchange(row[i], zero()); });
  }
  CONVSERVE_INLINE HalfVec result(float weight) const {
    return narrow(total[0] * weight, total[1] * weight);
  }

  Vec row[2] = {}, total[2] = {};
};

template <class Reduction, int Vectors>
CONVSERVE_INLINE void reduce(const Half* from, Half* to, const Patch& patch, int lanes) {
  Reduction totals[Vectors];
  for (Int i = patch.rows; i; --i, from += patch.row_step) {
    const Half* pixel = from;
    for (Int j = patch.columns; j; --j, pixel += patch.column_step) {
      unroll<Vectors>([&](auto v) CONVSERVE_LAMBDA {
        totals[v].add(load_halves(pixel + v * kHalfLanes, lanes));
      });
    }
    unroll<Vectors>([&](auto v) CONVSERVE_LAMBDA { totals[v].end_row(); });
  }
  unroll<Vectors>([&](auto v) CONVSERVE_LAMBDA {
    store_halves(to + v * kHalfLanes, totals[v].result(patch.weight), lanes);
  });
}

template <class Reduction, int Most>
void pool(const Arguments<Half>& a, Task task) {
  each_window(a, task,
              [](const Half* from, Half* to, const Patch& patch, Int c, Int end) CONVSERVE_LAMBDA {
                for (; c + Most * kHalfLanes <= end; c += Most * kHalfLanes) {
                  reduce<Reduction, Most>(from + c, to + c, patch, kHalfLanes);
                }
                for (; c + 2 * kHalfLanes <= end; c += 2 * kHalfLanes) {
                  reduce<Reduction, 2>(from + c, to + c, patch, kHalfLanes);
                }
                for (; c < end; c += kHalfLanes) {
                  reduce<Reduction, 1>(from + c, to + c, patch, half_lanes_of(end - c));
                }
              });
}

CONVSERVE_KERNEL("max_pool_fp16", pool<Largest, 8>);
CONVSERVE_KERNEL("average_pool_fp16", pool<Average, 4>);

}  // namespace
}  // namespace convserve::CONVSERVE_ISA::pooling
