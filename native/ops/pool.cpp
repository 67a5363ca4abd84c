// Max and average pooling.
#include "ops/pool.h"

namespace convserve::CONVSERVE_ISA::pooling {
namespace {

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
void pool(const Arguments<float>& a, Task task) {
  each_window(a, task,
              [](const float* from, float* to, const Patch& patch, Int c, Int end)
                  CONVSERVE_LAMBDA {
                    for (; c + 4 * kLanes <= end; c += 4 * kLanes)
                      reduce<Max, 4>(from + c, to + c, patch, kLanes);
                    for (; c < end; c += kLanes)
                      reduce<Max, 1>(from + c, to + c, patch, lanes_of(end - c));
                  });
}

CONVSERVE_KERNEL("max_pool", pool<true>);
CONVSERVE_KERNEL("average_pool", pool<false>);

}  // namespace
}  // namespace convserve::CONVSERVE_ISA::pooling
