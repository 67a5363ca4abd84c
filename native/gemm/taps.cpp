// The implicit GEMM one tap at a time, over only the pixels whose tap is inside the input.
// For small images and wide dilations, where much of a window is zero padding.
//
// weight, bias and tasks are those of implicit.cpp
#include "gemm/windows_as_rows.h"

namespace convserve::CONVSERVE_ISA {
namespace {

struct Buffers {
  Buffers(const GemmArguments& a, Scratch& scratch)
      : input_stride(a.window_stride()),
        sum_stride(a.sum_stride()),
        inputs(scratch.take<float>(a.pixels() * input_stride)),
        sums(scratch.take<float>(a.pixels() * sum_stride)),
        products(scratch.take<float>(a.pixels() * kPanel)),
        places(scratch.take<std::int32_t>(a.pixels())) {}

  Int input_stride, sum_stride;
  float *inputs, *sums, *products;
  std::int32_t* places;  // for each row of inputs, the pixel that it belongs to
};

class Part {
 public:
  Part(const GemmArguments& arguments, Int task, Scratch& scratch)
      : a_(arguments),
        g_(arguments.geometry),
        part_(g_, task, a_.blocks, a_.chunks),
        b_(arguments, scratch) {
    CONVSERVE_EXPECT(a_.gathers && a_.stages && g_.padding == PaddingMode::zeros);
  }

  void run() const {
    start_rows(part_, a_.bias, b_.sums, b_.sum_stride);
    const Int step = depth_block(g_.channels, a_.deepest_block);
    for (Int tap = 0; tap < g_.y.taps * g_.x.taps; ++tap) {
      for (Int channel = 0; channel < g_.channels; channel += step) {
        const Int count = min(step, g_.channels - channel);
        if (const Int rows = gather_tap(tap, {part_.group * g_.channels + channel, count})) {
          multiply_block({tap * g_.channels + channel, count}, rows);
        }
      }
    }
    finish_rows(a_.epilogue, g_, part_.pixels, part_.channels, b_.sums, b_.sum_stride);
  }

 private:
  // Packs the inputs that exist, notes which pixel each is for, and returns their number.
  Int gather_tap(Int tap, Span channels) const {
    Int count = 0;
    each_rectangle(g_, part_.pixels, [&](Int image, Span rows, Span columns, Int first) {
      const Span all_y = tap_span(g_.y, rows, tap / g_.x.taps);
      const Span all_x = tap_span(g_.x, columns, tap % g_.x.taps);
      const Inside y(all_y, g_.y.size), x(all_x, g_.x.size);
      const Patch patch{image, y.of(all_y), x.of(all_x), channels};
      const Int stride = b_.input_stride;
      gather_pixels(a_.src, g_, patch,
                    {b_.inputs + count * stride, patch.columns.count * stride, stride});
      for (Int i = y.begin; i < y.end; ++i) {
        for (Int j = x.begin; j < x.end; ++j) {
          b_.places[count++] = static_cast<std::int32_t>(first + i * columns.count + j);
        }
      }
    });
    return count;
  }

  void multiply_block(Span depth, Int rows) const {
    const Int whole_depth = g_.channels * g_.y.taps * g_.x.taps, columns = part_.channels.count;
    const float* weight = a_.weight + part_.packed_column * whole_depth + depth.first * kPanel;
    Product p{b_.inputs, b_.input_stride, nullptr, kPanel, b_.products, kPanel, depth.count};
    for (Int column = 0; column < columns; column += kPanel) {
      p.b = weight + column * whole_depth;
      p.upcoming =
          column + kPanel < columns ? p.b + whole_depth * kPanel : weight + depth.count * kPanel;
      multiply(p, rows, columns - column);
      add_products(b_.sums + column, rows, min(kPanel, columns - column));
    }
  }

  void add_products(float* sums, Int rows, Int columns) const {
    const float* from = b_.products;
    const std::int32_t* places = b_.places;
    const Int stride = b_.sum_stride;
    for (Int row = 0; row < rows; ++row, from += kPanel) {
      float* to = sums + places[row] * stride;
      unroll<kTileVectors>([&](auto v) CONVSERVE_LAMBDA {
        const int c = v * kLanes;
        if (c < columns) store(to + c, load(to + c) + load(from + c));
      });
    }
  }

  const GemmArguments& a_;
  const Geometry& g_;
  const GemmPart part_;
  const Buffers b_;
};

void gemm_taps(const GemmArguments& arguments, Task task) {
  Scratch scratch(task);
  Part(arguments, task.index, scratch).run();
}

CONVSERVE_KERNEL("gemm_taps", gemm_taps, scratch_of<Buffers, GemmArguments>);

}  // namespace
}  // namespace convserve::CONVSERVE_ISA
