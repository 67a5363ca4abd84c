// A 1x1 layer on a pixel or two, as dot products with the weights as they are.
//
// weight   [output][channel]
// task     a chunk of the output channels, in whole vectors
#include "common/pixels.h"

namespace convserve::CONVSERVE_ISA {
namespace {

struct Arguments {
  View src;
  Geometry geometry;
  const float* weight;
  const float* bias;
  Epilogue epilogue;
  Int chunk;
  CONVSERVE_FIELDS(src, geometry, weight, bias, epilogue, chunk)
};

constexpr int kRows = 4;   // filters that are read side by side
constexpr Int kLine = 16;  // floats in a cache line

// The sums of `count` filters, one in each lane.
Vec dot_products(const float* x, const float* filters, Int depth, int count) {
  Vec sums[kLanes] = {};
  for (int first = 0; first < count; first += kRows) {
    const float* rows[kRows];
    Vec sum[kRows] = {};
    unroll<kRows>([&](auto r) CONVSERVE_LAMBDA {
      rows[r] = filters + min(Int{first + r}, Int{count - 1}) * depth;
    });
    Int k = 0;
    for (; k + kLine <= depth; k += kLine) {
      unroll<kRows>([&](auto r) CONVSERVE_LAMBDA {
        // The next rows, since a row is too short for the processor's own prefetcher.
        __builtin_prefetch(rows[r] + kRows * depth + k);
        unroll<kLine / kLanes>([&](auto v) CONVSERVE_LAMBDA {
          sum[r] = mul_add(load(rows[r] + k + v * kLanes), load(x + k + v * kLanes), sum[r]);
        });
      });
    }
    for (; k < depth; k += kLanes) {
      const int lanes = lanes_of(depth - k);
      unroll<kRows>([&](auto r) CONVSERVE_LAMBDA {
        sum[r] = mul_add(load(rows[r] + k, lanes), load(x + k, lanes), sum[r]);
      });
    }
    unroll<kRows>([&](auto r) CONVSERVE_LAMBDA { sums[first + r] = sum[r]; });
  }
  for (int width = kLanes / 2; width; width /= 2) {
    for (int i = 0; i < width; ++i) {
      sums[i] = evens(sums[2 * i], sums[2 * i + 1]) + odds(sums[2 * i], sums[2 * i + 1]);
    }
  }
  return sums[0];
}

void gemv(const Arguments& a, Task task) {
  const Geometry& g = a.geometry;
  const View& dst = a.epilogue.dst;
  const Int first = task.index * a.chunk, end = min(first + a.chunk, g.out_channels);
  CONVSERVE_EXPECT(a.src.channel == 1 && dst.channel == 1 && g.y.size == 1 && first < end);
  for (Int image = 0; image < g.batch; ++image) {
    for (Int pixel = 0; pixel < g.x.size; ++pixel) {
      const float* x = a.src.floats() + image * a.src.image + pixel * a.src.column;
      const Int offset = image * dst.image + pixel * dst.column;
      with_finish(a.epilogue, [&](const auto finish) {
        for (Int output = first; output < end; output += kLanes) {
          const int count = lanes_of(end - output);
          const Vec sums = dot_products(x, a.weight + output * g.channels, g.channels, count);
          finish(offset + output, sums + load(a.bias + output, count), count);
        }
      });
      a.epilogue.map(offset + first, 0, 1, end - first);
    }
  }
}

CONVSERVE_KERNEL("gemv", gemv);

}  // namespace
}  // namespace convserve::CONVSERVE_ISA
