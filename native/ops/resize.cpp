// Nearest and bilinear resizing, through the tables that ir/problems/resize.py describes.
#include "ops/pixels.h"

namespace convserve::CONVSERVE_ISA {
namespace {

struct Table {
  const std::int32_t (*sources)[2];
  const float* shares;
  CONVSERVE_FIELDS(sources, shares)
};

struct Arguments {
  Pixels pixels;
  Table rows, columns;
  CONVSERVE_FIELDS(pixels, rows, columns)
};

CONVSERVE_INLINE Vec blend(Vec a, Vec b, float share) {
  return mul_add(a, splat(1 - share), b * splat(share));
}

template <bool Bilinear>
void resize(const Arguments& a, Task task) {
  const Pixels p = a.pixels;
  const Pixels::Row row = p.row(task.index);
  const auto line = [&](int which) {
    return p.src + (row.image * p.height + a.rows.sources[row.y][which]) * p.width * p.pitch;
  };
  const float *upper = line(0), *lower = line(1), down = a.rows.shares[row.y];
  for (Int x = 0; x < p.out_width; ++x) {
    const Int left = a.columns.sources[x][0] * p.pitch;
    const Int right = a.columns.sources[x][1] * p.pitch;
    const float across = a.columns.shares[x];
    float* to = p.output(row, x);
    for (Int c = row.first_channel; c < row.end_channel; c += kLanes) {
      const int lanes = lanes_of(row.end_channel - c);
      const auto at = [&](const float* pixel) { return load_lanes(pixel + c, lanes); };
      Vec value = at(upper + left);
      if constexpr (Bilinear) {
        value = blend(blend(value, at(upper + right), across),
                      blend(at(lower + left), at(lower + right), across), down);
      }
      store(to + c, value, lanes);
    }
  }
}

CONVSERVE_KERNEL("nearest", resize<false>);
CONVSERVE_KERNEL("bilinear", resize<true>);

}  // namespace
}  // namespace convserve::CONVSERVE_ISA
