// An implicit GEMM from nchw to nchw: output channels are the rows and pixels the columns, so
// nothing is transposed and the weights are used as they are.
//
// weight   [output][channel][tap]
// task     (image, group, block of pixel panels, chunk of output channels)
#include "common/pixels.h"
#include "gemm/multiply.h"

namespace convserve::CONVSERVE_ISA {
namespace {

struct Arguments {
  View src;
  Geometry geometry;
  const float* weight;
  const float* bias;
  Epilogue epilogue;
  Int blocks, chunks, deepest_block;
  CONVSERVE_FIELDS(src, geometry, weight, bias, epilogue, blocks, chunks, deepest_block)
};

struct Buffers {
  Buffers(const Arguments& a, Scratch& scratch) {
    const Geometry& g = a.geometry;
    const Int area = g.y.out_size * g.x.out_size, depth = g.channels * g.y.taps * g.x.taps;
    stride = odd_lines(min(area, ceil_div(ceil_div(area, kPanel), a.blocks) * kPanel) + kPanel);
    windows = scratch.take<float>(min(depth, a.deepest_block) * stride);
    sums = scratch.take<float>(ceil_div(g.out_channels, a.chunks) * stride);
  }

  Int stride;
  float *windows, *sums;
};

// One tap's pixels in a row, for several channels.
struct Lines {
  Int count, from_step, to_step;
};

template <class Item>
CONVSERVE_INLINE void copy_lines(const Item* from, float* to, Lines lines, Int pixels, Int step) {
  const Int whole = pixels / kLanes * kLanes;
  for (Int i = 0; i < lines.count; ++i, from += lines.from_step, to += lines.to_step) {
    for (Int x = 0; x < whole; x += kLanes)
      store(to + x, load_every(from + x * step, step, kLanes));
    if (whole < pixels) store(to + whole, load_every(from + whole * step, step, pixels % kLanes));
  }
}

void zero_lines(float* to, Lines lines, Int pixels) {
  for (Int x = 0; x < pixels; x += kLanes) {
    for (Int i = 0; i < lines.count; ++i) store(to + i * lines.to_step + x, zero());
  }
}

// Goes left to right, since each piece may write up to a vector beyond its end.
template <class Item>
void gather_lines(const Item* row, float* to, Lines lines, Span columns, const Geometry& g) {
  const Inside inside(columns, g.x.size);
  const auto pad = [&](Int j, Int end) {
    if (g.padding == PaddingMode::zeros) return zero_lines(to + j, lines, end - j);
    for (; j < end; ++j) {
      const Int x = padded_index(columns.first + j * columns.step, g.x.size, g.padding);
      copy_lines(row + x, to + j, lines, 1, 1);
    }
  };
  pad(0, inside.begin);
  if (const Int pixels = inside.end - inside.begin) {
    const Item* from = row + columns.first + inside.begin * columns.step;
    if (columns.step == 1) {
      copy_lines(from, to + inside.begin, lines, pixels, 1);
    } else if (columns.step == 2) {
      copy_lines(from, to + inside.begin, lines, pixels, 2);
    } else if (columns.step == 4) {
      copy_lines(from, to + inside.begin, lines, pixels, 4);
    } else {
      copy_lines(from, to + inside.begin, lines, pixels, columns.step);
    }
  }
  pad(inside.end, columns.count);
}

class Part {
 public:
  Part(const Arguments& arguments, Task task, Scratch& scratch)
      : a_(arguments), g_(arguments.geometry), b_(arguments, scratch) {
    const Int area = g_.y.out_size * g_.x.out_size, plane = task.index / (a_.chunks * a_.blocks);
    const Int image = plane / g_.groups, group = plane % g_.groups;
    const Span panels =
        share(ceil_div(area, kPanel), task.index / a_.chunks % a_.blocks, a_.blocks);
    pixels_ = {panels.first * kPanel, min(panels.count * kPanel, area - panels.first * kPanel)};
    outputs_ = share(g_.out_channels, task.index % a_.chunks, a_.chunks);
    outputs_.first += group * g_.out_channels;
    depth_ = g_.channels * g_.y.taps * g_.x.taps;
    src_offset_ = image * a_.src.image + group * g_.channels * a_.src.channel;
    dst_offset_ = image * a_.epilogue.dst.image + outputs_.first * area + pixels_.first;
    // A panel is summed in the output if all that `multiply` writes of it belongs there.
    const Int fitting =
        pixels_.count % kHalfPanel ? pixels_.count / kPanel * kPanel : pixels_.count;
    direct_ = a_.epilogue.is_plain() ? fitting : 0;
    CONVSERVE_EXPECT(a_.src.column == 1 && a_.epilogue.dst.column == 1 && image < g_.batch);
  }

  void run() {
    const Int step = depth_block(depth_, a_.deepest_block);
    for (Int k = 0; k < depth_; k += step) {
      const Span depth{k, min(step, depth_ - k)};
      with_items(a_.src.data, a_.src.dtype,
                 [&](const auto* items) { gather_windows(items + src_offset_, depth); });
      multiply_block(depth);
    }
    if (direct_ < pixels_.count) finish();
  }

 private:
  template <class Item>
  void gather_windows(const Item* planes, Span depth) const {
    const Int taps = g_.y.taps * g_.x.taps, width = g_.x.out_size;
    for (Int k = 0; k < min(taps, depth.count); ++k) {
      const Int tap = (depth.first + k) % taps, channel = (depth.first + k) / taps;
      const Lines lines{ceil_div(depth.count - k, taps), a_.src.channel, taps * b_.stride};
      float* to = b_.windows + k * b_.stride;
      for (Int done = 0; done < pixels_.count;) {
        const Int pixel = pixels_.first + done;
        const Span run{pixel % width, min(width - pixel % width, pixels_.count - done)};
        const Int y = padded_index(tap_span(g_.y, {pixel / width, 1}, tap / g_.x.taps).first,
                                   g_.y.size, g_.padding);
        if (y < 0) {
          zero_lines(to + done, lines, run.count);
        } else {
          gather_lines(planes + channel * a_.src.channel + y * a_.src.row, to + done, lines,
                       tap_span(g_.x, run, tap % g_.x.taps), g_);
        }
        done += run.count;
      }
      // Stale scratch in the spare columns could be denormal, and so slow.
      zero_lines(to + pixels_.count, lines, -pixels_.count & (kHalfPanel - 1));
    }
  }

  void multiply_block(Span depth) const {
    Product staged{a_.weight + outputs_.first * depth_ + depth.first,
                   depth_,
                   nullptr,
                   b_.stride,
                   b_.sums,
                   b_.stride,
                   depth.count};
    staged.accumulate = depth.first > 0;
    staged.row_bias = depth.first ? nullptr : a_.bias + outputs_.first;
    Product direct = staged;
    direct.c_stride = a_.epilogue.dst.channel;
    if (direct_)
      aim_at_output(direct, a_.epilogue, dst_offset_, depth.first + depth.count == depth_);
    for (Int column = 0; column < pixels_.count; column += kPanel) {
      Product p = shifted(column < direct_ ? direct : staged, column);
      p.b = b_.windows + column;
      multiply(p, outputs_.count, pixels_.count - column);
    }
  }

  void finish() const {
    with_finish(a_.epilogue, [&](const auto finish) {
      for (Int row = 0; row < outputs_.count; ++row) {
        const Int offset = dst_offset_ + row * a_.epilogue.dst.channel;
        for (Int x = direct_; x < pixels_.count; x += kLanes) {
          finish(offset + x, load(b_.sums + row * b_.stride + x), lanes_of(pixels_.count - x));
        }
      }
    });
    a_.epilogue.map(dst_offset_ + direct_, a_.epilogue.dst.channel, outputs_.count,
                    pixels_.count - direct_);
  }

  const Arguments& a_;
  const Geometry& g_;
  const Buffers b_;
  Span pixels_, outputs_;
  Int depth_, src_offset_, dst_offset_;
  Int direct_;  // how many of the pixels are summed in the output itself
};

void gemm_planar(const Arguments& arguments, Task task) {
  Scratch scratch(task);
  Part(arguments, task, scratch).run();
}

CONVSERVE_KERNEL("gemm_planar", gemm_planar, scratch_of<Buffers, Arguments>);

}  // namespace
}  // namespace convserve::CONVSERVE_ISA
