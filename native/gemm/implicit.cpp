// Any convolution as an implicit GEMM: pixels are the rows and output channels the columns.
// A block's windows are gathered one depth block at a time; a 1x1 layer on nhwc floats is
// multiplied where it lies.
//
// weight   [group][panel][tap][channel][output in panel]
// bias     [group][panel][output in panel]
// task     (group, block of pixels, chunk of panels)
#include "gemm/multiply.h"
#include "gemm/windows_as_rows.h"

namespace convserve::CONVSERVE_ISA {
namespace {

struct Buffers {
  Buffers(const GemmArguments& a, Scratch& scratch)
      : window_stride(a.window_stride()), sum_stride(a.sum_stride()) {
    const Int pixels = a.pixels();
    const bool has_sections = a.depth() > a.deepest_block * kSectionBlocks;
    windows = scratch.take<float>(pixels * window_stride);
    sums = scratch.take<float>(pixels * sum_stride);
    section = scratch.take<float>(has_sections ? pixels * sum_stride : 0);
    CONVSERVE_EXPECT(a.stages || !has_sections);
  }

  Int window_stride, sum_stride;
  float *windows, *sums, *section;
};

class Part {
 public:
  Part(const GemmArguments& arguments, Int task, Scratch& scratch)
      : a_(arguments), g_(arguments.geometry), b_(arguments, scratch) {
    const GemmPart part(g_, task, a_.blocks, a_.chunks);
    group_ = part.group;
    pixels_ = part.pixels;
    outputs_ = part.channels;
    depth_ = a_.depth();
    weight_ = a_.weight + part.packed_column * depth_;
    bias_ = a_.bias + part.packed_column;
    CONVSERVE_EXPECT(a_.gathers || (a_.src.dtype == Dtype::float32 && a_.src.channel == 1));
    CONVSERVE_EXPECT(a_.stages || (a_.epilogue.is_plain() && outputs_.count % kHalfPanel == 0));
  }

  void run() {
    const Int step = depth_block(depth_, a_.deepest_block), section = step * kSectionBlocks;
    for (Int first = 0; first < depth_; first += section) {
      for (Int k = first; k < min(depth_, first + section); k += step) {
        multiply_block({k, min(step, depth_ - k)}, first ? b_.section : b_.sums, k > first);
      }
      if (first) add_section(b_.section);
    }
    if (b_.sum_stride) finish_rows(a_.epilogue, g_, pixels_, outputs_, b_.sums, b_.sum_stride);
  }

 private:
  void multiply_block(Span depth, float* sums, bool accumulate) {
    Product p{b_.windows, b_.window_stride, nullptr, kPanel, sums, b_.sum_stride, depth.count};
    p.accumulate = accumulate;
    if (b_.window_stride) {
      gather_windows(a_.src, g_, group_, pixels_, depth, b_.windows, b_.window_stride);
    } else {
      p.a_stride = a_.src.column;
      p.a = a_.src.floats() + pixels_.first * p.a_stride + group_ * g_.channels + depth.first;
    }
    const Int next = depth.first + depth.count;
    if (!b_.sum_stride) {
      p.c_stride = a_.epilogue.dst.column;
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
      for (Int i = row * b_.sum_stride; i < row * b_.sum_stride + outputs_.count; i += kLanes) {
        store(b_.sums + i, load(b_.sums + i) + load(section + i));
      }
    }
  }

  const GemmArguments& a_;
  const Geometry& g_;
  const Buffers b_;
  Int group_, depth_;
  Span pixels_, outputs_;
  const float *weight_, *bias_;
};

void gemm(const GemmArguments& arguments, Task task) {
  Scratch scratch(task);
  Part(arguments, task.index, scratch).run();
}

CONVSERVE_KERNEL("gemm", gemm, scratch_of<Buffers, GemmArguments>);

}  // namespace
}  // namespace convserve::CONVSERVE_ISA
