// Adds up the products that a transposed convolution's taps leave on each output pixel.
//
// src    channels are [group][tap][channel in group]
// slice  one group
#include "common/epilogue.h"
#include "ops/pixels.h"

namespace convserve::CONVSERVE_ISA {
namespace {

struct Window {
  Int taps, stride, gap, before;

  // The input row or column whose `tap` lands on `output`, or -1.
  Int source(Int output, Int tap, Int size) const {
    const Int distance = output + before - tap * gap;
    const bool lands = distance >= 0 && distance % stride == 0 && distance / stride < size;
    return lands ? distance / stride : -1;
  }
};

struct Arguments {
  Pixels pixels;
  Window y, x;
  const float* bias;
  Activation activation;
};

void overlap(const Arguments& a, Task task) {
  const Pixels p = a.pixels;
  const Pixels::Row row = p.row(task.index);
  const Int taps = a.y.taps * a.x.taps, first = row.first_channel;
  const auto update = [&](Int x, const float* with, auto function) {
    float* to = p.output(row, x) + first;
    for (Int c = 0; c < p.slice; c += kLanes) {
      const int lanes = lanes_of(p.slice - c);
      store(to + c, function(load_lanes(to + c, lanes), load_lanes(with + c, lanes)), lanes);
    }
  };
  const Vec alpha = splat(static_cast<float>(a.activation.alpha));
  const Vec beta = splat(static_cast<float>(a.activation.beta));

  for (Int x = 0; x < p.out_width; ++x) update(x, a.bias + first, [](Vec, Vec b) { return b; });
  for (Int i = 0; i < a.y.taps; ++i) {
    const Int y = a.y.source(row.y, i, p.height);
    if (y < 0) continue;
    const float* line = p.src + ((row.image * p.height + y) * p.width * p.channels + first) * taps;
    for (Int x = 0; x < p.width; ++x) {
      for (Int j = 0; j < a.x.taps; ++j) {
        const Int out_x = x * a.x.stride - a.x.before + j * a.x.gap;
        if (out_x < 0 || out_x >= p.out_width) continue;
        const float* products = line + x * p.channels * taps + (i * a.x.taps + j) * p.slice;
        update(out_x, products, [](Vec sum, Vec product) { return sum + product; });
      }
    }
  }
  for (Int x = 0; x < p.out_width && a.activation.kind != ActivationKind::none; ++x) {
    update(x, a.bias, [&](Vec sum, Vec) { return activate(sum, a.activation.kind, alpha, beta); });
  }
}

CONVSERVE_KERNEL("overlap", overlap);

}  // namespace
}  // namespace convserve::CONVSERVE_ISA
