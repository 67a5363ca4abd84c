// Nearest and bilinear resizing of nhwc halves, through the tables of ir/problems/resize.py.
#include "ops/pixels.h"
#include "simd/half.h"

namespace convserve::CONVSERVE_ISA {
namespace {

struct Table {
  const std::int32_t* sources;
  const float* weights;
  Int taps;
  CONVSERVE_FIELDS(sources, weights, taps)
};

struct Arguments {
  PixelsOf<Half> pixels;
  Table rows, columns;
  CONVSERVE_FIELDS(pixels, rows, columns)
};

template <int Taps>
void resize_row(const Arguments& a, Task task) {
  const auto p = a.pixels;
  const auto row = p.row(task.index);
  const Half* image = p.src + row.image * p.height * p.width * p.pitch + row.first_channel;
  for (Int x = 0; x < p.out_width; ++x) {
    const Half* pixels[Taps * Taps];
    HalfVec weights[Taps * Taps];
    unroll<Taps * Taps>([&](int t) CONVSERVE_LAMBDA {
      const Int i = row.y * Taps + t / Taps, j = x * Taps + t % Taps;
      pixels[t] = image + (a.rows.sources[i] * p.width + a.columns.sources[j]) * p.pitch;
      weights[t] = splat_half(a.rows.weights[i] * a.columns.weights[j]);
    });
    Half* to = p.output(row, x) + row.first_channel;
    each_half_vector(
        row.end_channel - row.first_channel, [&](Int c, auto... lanes) CONVSERVE_LAMBDA {
          HalfVec sum = load_halves(pixels[0] + c, lanes...);
          if (Taps > 1) sum *= weights[0];
          unroll<Taps * Taps - 1>([&](int t) CONVSERVE_LAMBDA {
            sum = mul_add(load_halves(pixels[t + 1] + c, lanes...), weights[t + 1], sum);
          });
          store_halves(to + c, sum, lanes...);
        });
  }
}

void resize(const Arguments& a, Task task) {
  CONVSERVE_EXPECT(a.rows.taps == a.columns.taps && a.rows.taps <= 2);
  (a.rows.taps == 1 ? resize_row<1> : resize_row<2>)(a, task);
}

CONVSERVE_KERNEL("resize_fp16", resize);

}  // namespace
}  // namespace convserve::CONVSERVE_ISA
