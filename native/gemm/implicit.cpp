// Any convolution as an implicit GEMM: pixels are the rows and output channels the columns.
// A block's windows are gathered one depth block at a time; a 1x1 layer on nhwc floats is
// multiplied where it lies.
//
// weight   [group][panel][tap][channel][output in panel]
// bias     [group][panel][output in panel]
// task     (group, block of pixels, chunk of panels)
// scratch  windows [pixels][window_stride], then twice sums [pixels][sum_stride]
#include "gemm/multiply.h"
#include "gemm/windows_as_rows.h"

namespace convserve::CONVSERVE_ISA {
namespace {

// Depth blocks are summed in sections of this many, so that no running sum is long.
constexpr Int kSectionBlocks = 64;

class Block {
 public:
  Block(const GemmArguments& arguments, Task task) : a_(arguments), g_(arguments.geometry) {
    const GemmPart part(g_, task.index, a_.blocks, a_.chunks);
    group_ = part.group;
    pixels_ = part.pixels;
    outputs_ = part.channels;
    depth_ = g_.channels * g_.y.taps * g_.x.taps;
    weight_ = a_.weight + part.packed_column * depth_;
    bias_ = a_.bias + part.packed_column;
    windows_ = task.scratch;
    sums_ = windows_ + pixels_.count * a_.window_stride;
  }

  void run() {
    const Int step = depth_block(depth_, a_.deepest_block), section = step * kSectionBlocks;
    float* later_sums = sums_ + pixels_.count * a_.sum_stride;
    for (Int first = 0; first < depth_; first += section) {
      for (Int k = first; k < min(depth_, first + section); k += step) {
        multiply_block({k, min(step, depth_ - k)}, first ? later_sums : sums_, k > first);
      }
      if (first) add_section(later_sums);
    }
    if (a_.sum_stride) finish_rows(a_.epilogue, g_, pixels_, outputs_, sums_, a_.sum_stride);
  }

 private:
  void multiply_block(Span depth, float* sums, bool accumulate) {
    Product p{windows_, a_.window_stride, nullptr, kPanel, sums, a_.sum_stride, depth.count};
    p.accumulate = accumulate;
    if (a_.window_stride) {
      gather_windows(a_.src, g_, group_, pixels_, depth, windows_, a_.window_stride);
    } else {
      p.a_stride = g_.groups * g_.channels;
      p.a = a_.src.floats() + pixels_.first * p.a_stride + group_ * g_.channels + depth.first;
    }
    const Int next = depth.first + depth.count;
    if (!a_.sum_stride) {
      p.c_stride = g_.groups * g_.out_channels;
      const Int offset = pixels_.first * p.c_stride + outputs_.first;
      p.claim = !accumulate;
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

  void add_section(const float* section) {
    for (Int row = 0; row < pixels_.count; ++row) {
      for (Int i = row * a_.sum_stride; i < row * a_.sum_stride + outputs_.count; i += kLanes) {
        store(sums_ + i, load(sums_ + i) + load(section + i));
      }
    }
  }

  const GemmArguments& a_;
  const Geometry& g_;
  Int group_, depth_;
  Span pixels_, outputs_;
  const float *weight_, *bias_;
  float *windows_, *sums_;
};

void gemm(const GemmArguments& arguments, Task task) { Block(arguments, task).run(); }

CONVSERVE_KERNEL("gemm", gemm);

}  // namespace
}  // namespace convserve::CONVSERVE_ISA
