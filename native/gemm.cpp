// Any convolution as an implicit GEMM: pixels are the rows and output channels the columns.
// A block's windows are gathered one depth block at a time; a 1x1 layer on nhwc floats is
// multiplied where it lies.
//
// weight   [group][panel][tap][channel][output in panel]
// bias     [group][panel][output in panel]
// task     (group, block of pixels, chunk of panels)
// scratch  windows [pixels][window_stride], then twice sums [pixels][sum_stride]
#include "multiply.h"
#include "pixels.h"

namespace convserve::CONVSERVE_ISA {
namespace {

// Depth blocks are summed in sections of this many, so that no running sum is long.
constexpr Int kSectionBlocks = 128;

struct Arguments {
  View src;
  Geometry geometry;
  const float* weight;
  const float* bias;
  Epilogue epilogue;
  Int blocks, chunks;
  Int window_stride;  // 0 to read the input in place
  Int sum_stride;     // 0 to sum in the output
};

class Block {
 public:
  Block(const Arguments& arguments, Task task) : a_(arguments), g_(arguments.geometry) {
    const Int panels = ceil_div(g_.out_channels, kPanel);
    group_ = task.index / (a_.chunks * a_.blocks);
    pixels_ = share(g_.batch * g_.y.out_size * g_.x.out_size, task.index / a_.chunks % a_.blocks,
                    a_.blocks);
    const Span chunk = share(panels, task.index % a_.chunks, a_.chunks);
    outputs_ = {chunk.first * kPanel,
                min(chunk.count * kPanel, g_.out_channels - chunk.first * kPanel)};
    depth_ = g_.channels * g_.y.taps * g_.x.taps;
    const Int first_column = group_ * panels * kPanel + outputs_.first;
    weight_ = a_.weight + first_column * depth_;
    bias_ = a_.bias + first_column;
    windows_ = task.scratch;
    sums_ = windows_ + pixels_.count * a_.window_stride;
  }

  void run() {
    const Int step = depth_block(depth_), section = step * kSectionBlocks;
    float* later_sums = sums_ + pixels_.count * a_.sum_stride;
    for (Int first = 0; first < depth_; first += section) {
      for (Int k = first; k < min(depth_, first + section); k += step) {
        multiply_block({k, min(step, depth_ - k)}, first ? later_sums : sums_, k > first);
      }
      if (first) add_section(later_sums);
    }
    if (a_.sum_stride) finish();
  }

 private:
  void multiply_block(Span depth, float* sums, bool accumulate) {
    Product p{windows_, a_.window_stride, nullptr, kPanel, sums, a_.sum_stride, depth.count};
    p.accumulate = accumulate;
    if (a_.window_stride) {
      gather_windows(depth);
    } else {
      p.a_stride = g_.groups * g_.channels;
      p.a = a_.src.floats() + pixels_.first * p.a_stride + group_ * g_.channels + depth.first;
    }
    const Int next = depth.first + depth.count;
    if (!a_.sum_stride) {
      p.c_stride = g_.groups * g_.out_channels;
      const Int offset = pixels_.first * p.c_stride + group_ * g_.out_channels + outputs_.first;
      aim_at_output(p, a_.epilogue, offset, next == depth_);
    }
    for (Int column = 0; column < outputs_.count; column += kPanel) {
      p.b = weight_ + column * depth_ + depth.first * kPanel;
      p.column_bias = depth.first ? nullptr : bias_ + column;
      const bool is_last = column + kPanel >= outputs_.count;
      p.upcoming = !is_last        ? p.b + depth_ * kPanel
                   : next < depth_ ? weight_ + next * kPanel
                                   : p.b + depth.count * kPanel;
      multiply(shifted(p, column), pixels_.count, outputs_.count - column);
    }
  }

  void gather_windows(Span depth) const {
    const Int width = g_.x.out_size, end = pixels_.first + pixels_.count;
    for (Int pixel = pixels_.first; pixel < end;) {
      const Int line = pixel / width, x = pixel % width, y = line % g_.y.out_size;
      const Int columns = min(width - x, end - pixel);
      const Int rows = columns < width ? 1 : min((end - pixel) / width, g_.y.out_size - y);
      float* to = windows_ + (pixel - pixels_.first) * a_.window_stride;
      // In order of depth, so that a tap overwrites the spare lanes of the one before.
      for (Int k = 0; k < depth.count;) {
        const Int tap = (depth.first + k) / g_.channels, channel = (depth.first + k) % g_.channels;
        const Int channels = min(g_.channels - channel, depth.count - k);
        const Patch patch{line / g_.y.out_size,
                          tap_span(g_.y, {y, rows}, tap / g_.x.taps),
                          tap_span(g_.x, {x, columns}, tap % g_.x.taps),
                          {group_ * g_.channels + channel, channels}};
        gather_pixels(a_.src, g_, patch, {to + k, width * a_.window_stride, a_.window_stride});
        k += channels;
      }
      pixel += rows * columns;
    }
  }

  void add_section(const float* section) {
    for (Int row = 0; row < pixels_.count; ++row) {
      for (Int i = row * a_.sum_stride; i < row * a_.sum_stride + outputs_.count; i += kLanes) {
        store(sums_ + i, load(sums_ + i) + load(section + i));
      }
    }
  }

  void finish() const {
    const Int area = g_.y.out_size * g_.x.out_size;
    const Span channels{group_ * g_.out_channels + outputs_.first, outputs_.count};
    for (Int done = 0; done < pixels_.count;) {
      const Int pixel = pixels_.first + done;
      const Span columns{pixel % area, min(area - pixel % area, pixels_.count - done)};
      finish_pixels(a_.epilogue, nullptr, {pixel / area, {0, 1}, columns, channels},
                    {sums_ + done * a_.sum_stride, 0, a_.sum_stride});
      done += columns.count;
    }
  }

  const Arguments& a_;
  const Geometry& g_;
  Int group_, depth_;
  Span pixels_, outputs_;
  const float *weight_, *bias_;
  float *windows_, *sums_;
};

void gemm(const Arguments& arguments, Task task) { Block(arguments, task).run(); }

CONVSERVE_KERNEL("gemm", gemm);

}  // namespace
}  // namespace convserve::CONVSERVE_ISA
