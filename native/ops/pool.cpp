// Max, min and average pooling.
#include "ops/pool.h"

namespace convserve::CONVSERVE_ISA::pooling {
namespace {

enum class Kind { max, min, average };

template <Kind K, int Vectors>
CONVSERVE_INLINE void reduce(const float* from, float* to, const Patch& patch, int lanes) {
  Vec total[Vectors];
  constexpr float kStart = K == Kind::max ? -kInfinity : K == Kind::min ? kInfinity : 0;
  unroll<Vectors>([&](auto v) CONVSERVE_LAMBDA { total[v] = splat(kStart); });
  for (Int i = 0; i < patch.rows; ++i) {
    // A row is summed apart, so that rounding grows with the side and not the area.
    Vec row[Vectors] = {};
    for (Int j = 0; j < patch.columns; ++j) {
      const float* pixel = from + i * patch.row_step + j * patch.column_step;
      unroll<Vectors>([&](auto v) CONVSERVE_LAMBDA {
        const Vec x = load_lanes(pixel + v * kLanes, lanes);
        if constexpr (K == Kind::max) total[v] = max(total[v], x);
        if constexpr (K == Kind::min) total[v] = min(total[v], x);
        if constexpr (K == Kind::average) row[v] += x;
      });
    }
    if constexpr (K == Kind::average) {
      unroll<Vectors>([&](auto v) CONVSERVE_LAMBDA { total[v] += row[v]; });
    }
  }
  unroll<Vectors>([&](auto v) CONVSERVE_LAMBDA {
    store(to + v * kLanes, K == Kind::average ? total[v] * splat(patch.weight) : total[v], lanes);
  });
}

template <Kind K>
void pool(const Arguments<float>& a, Task task) {
  each_window(a, task,
              [](const float* from, float* to, const Patch& patch, Int c, Int end)
                  CONVSERVE_LAMBDA {
                    for (; c + 4 * kLanes <= end; c += 4 * kLanes)
                      reduce<K, 4>(from + c, to + c, patch, kLanes);
                    for (; c < end; c += kLanes)
                      reduce<K, 1>(from + c, to + c, patch, lanes_of(end - c));
                  });
}

CONVSERVE_KERNEL("max_pool", pool<Kind::max>);
CONVSERVE_KERNEL("min_pool", pool<Kind::min>);
CONVSERVE_KERNEL("average_pool", pool<Kind::average>);

}  // namespace
}  // namespace convserve::CONVSERVE_ISA::pooling
