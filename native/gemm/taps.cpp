// The implicit GEMM one tap at a time, over only the pixels whose tap is inside the input.
// For small images and wide dilations, where much of a window is zero padding.
//
// weight, bias and tasks are those of gemm.cpp
// scratch  inputs [pixels][window_stride], sums [pixels][sum_stride],
//          products [pixels][output in panel], places [pixels]
#include "gemm/windows_as_rows.h"

namespace convserve::CONVSERVE_ISA {
namespace {

class Block {
 public:
  Block(const GemmArguments& arguments, Task task)
      : a_(arguments),
        g_(arguments.geometry),
        part_(g_, task.index, a_.blocks, a_.chunks),
        inputs_(task.scratch),
        sums_(inputs_ + part_.pixels.count * a_.window_stride),
        products_(sums_ + part_.pixels.count * a_.sum_stride),
        places_(reinterpret_cast<std::int32_t*>(products_ + part_.pixels.count * kPanel)) {}

  void run() const {
    start_rows(part_, a_.bias, sums_, a_.sum_stride);
    const Int step = depth_block(g_.channels, a_.deepest_block);
    for (Int tap = 0; tap < g_.y.taps * g_.x.taps; ++tap) {
      for (Int channel = 0; channel < g_.channels; channel += step) {
        const Int count = min(step, g_.channels - channel);
        if (const Int rows = gather_tap(tap, {part_.group * g_.channels + channel, count})) {
          multiply_block({tap * g_.channels + channel, count}, rows);
        }
      }
    }
    finish_rows(a_.epilogue, g_, part_.pixels, part_.channels, sums_, a_.sum_stride);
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
      const Int stride = a_.window_stride;
      gather_pixels(a_.src, g_, patch,
                    {inputs_ + count * stride, patch.columns.count * stride, stride});
      for (Int i = y.begin; i < y.end; ++i) {
        for (Int j = x.begin; j < x.end; ++j) {
          places_[count++] = static_cast<std::int32_t>(first + i * columns.count + j);
        }
      }
    });
    return count;
  }

  void multiply_block(Span depth, Int rows) const {
    const Int whole_depth = g_.channels * g_.y.taps * g_.x.taps, columns = part_.channels.count;
    const float* weight = a_.weight + part_.packed_column * whole_depth + depth.first * kPanel;
    Product p{inputs_, a_.window_stride, nullptr, kPanel, products_, kPanel, depth.count};
    for (Int column = 0; column < columns; column += kPanel) {
      p.b = weight + column * whole_depth;
      p.upcoming =
          column + kPanel < columns ? p.b + whole_depth * kPanel : weight + depth.count * kPanel;
      multiply(p, rows, columns - column);
      add_products(sums_ + column, rows, min(kPanel, columns - column));
    }
  }

  void add_products(float* sums, Int rows, Int columns) const {
    const float* from = products_;
    const std::int32_t* places = places_;
    const Int stride = a_.sum_stride;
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
  float *inputs_, *sums_, *products_;
  std::int32_t* places_;
};

void gemm_taps(const GemmArguments& arguments, Task task) { Block(arguments, task).run(); }

CONVSERVE_KERNEL("gemm_taps", gemm_taps);

}  // namespace
}  // namespace convserve::CONVSERVE_ISA
