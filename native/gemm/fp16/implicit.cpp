// Any convolution as an implicit GEMM in half arithmetic. The input under a box of the output is
// read where it lies, or staged once with its padding; no window is copied.
//
// weight   [group][panel][tap][channel, padded to whole chunks][output in panel]
// bias     [group][panel][output in panel], as halves and as floats
// task     (image, box, group, part of the panels)
#include "common/fp16/staging.h"
#include "common/window.h"
#include "gemm/fp16/multiply.h"

namespace convserve::CONVSERVE_ISA {
namespace {

// ir/half_sums.py explains runs and spans. The weights decide these, so they are packed with them.
struct Summing {
  std::int32_t run_chunks, span_chunks;
  std::int32_t boost;  // a power of two that the weights have been multiplied by
};

struct Arguments {
  View src;
  Geometry geometry;
  const Half* weight;
  const Half* bias;
  const float* float_bias;
  const Summing* summing;
  Epilogue epilogue;
  HalfFunction function;
  Int rows, columns;  // of a box
  Int parts;
  Int chunk;
  Int stages;  // 0 to read the input in place
  Int widens;  // 1 to add the spans' sums in floats
  CONVSERVE_FIELDS(src, geometry, weight, bias, float_bias, summing, epilogue, function, rows,
                   columns, parts, chunk, stages, widens)

  Int pixel() const { return round_up(geometry.channels, chunk); }
  Int chunks() const { return geometry.y.taps * geometry.x.taps * pixel() / chunk; }
  bool may_need_floats() const { return widens || !is_nhwc_halves(epilogue.dst); }
  bool ends_in_half() const {
    const bool is_plain = summing->boost == 1 && !epilogue.activation.function;
    return is_nhwc_halves(epilogue.dst) &&
           (!widens || (is_plain && chunks() <= summing->span_chunks));
  }
};

// One axis of the staged input. Where windows skip most of it, each tap has a piece of its own.
struct StagedAxis {
  StagedAxis(const Axis& axis, Span outputs)
      : axis(axis),
        outputs(outputs),
        by_tap(axis.taps * outputs.count < reach(axis, outputs.count)),
        pieces(by_tap ? axis.taps : 1),
        length(by_tap ? axis.taps * outputs.count : reach(axis, outputs.count)),
        output_step(by_tap ? 1 : axis.stride),
        tap_step(by_tap ? outputs.count : axis.dilation) {}

  Span piece(Int tap) const {
    const Span under = tap_span(axis, outputs, tap);
    return by_tap ? under : Span{under.first, length};
  }

  const Axis& axis;
  Span outputs;
  bool by_tap;
  Int pieces, length, output_step, tap_step;
};

struct Buffers {
  Buffers(const Arguments& a, Scratch& scratch) {
    const Geometry& g = a.geometry;
    const Int pixels = a.rows * a.columns;
    const Int area = StagedAxis(g.y, {0, a.rows}).length * StagedAxis(g.x, {0, a.columns}).length;
    staged = scratch.take<Half>(a.stages ? area * a.pixel() + kChunk : 0);
    chunks = take_offsets(scratch, a.chunks());
    a_rows = take_offsets(scratch, pixels);
    dst_rows = take_offsets(scratch, pixels);
    sum_rows = take_offsets(scratch, pixels);
    sums = scratch.take<Half>(pixels * kHalfColumns);
    totals = scratch.take<float>(a.may_need_floats() ? pixels * kHalfColumns : 0);
  }

  Half *staged, *sums;
  Offset *chunks, *a_rows, *dst_rows, *sum_rows;
  float* totals;
};

// How far apart, in halves, neighbouring outputs' windows and neighbouring taps lie on one axis.
struct Steps {
  Int output, tap;
};

class Part {
 public:
  Part(const Arguments& arguments, Int task, Scratch& scratch)
      : a_(arguments), g_(arguments.geometry), dst_(a_.epilogue.dst), b_(arguments, scratch) {
    const Int boxes = box_count(g_, a_.rows, a_.columns), place = task / (a_.parts * g_.groups);
    panels_ = share(ceil_div(g_.out_channels, kHalfColumns), task % a_.parts, a_.parts);
    group_ = task / a_.parts % g_.groups;
    image_ = place / boxes;
    box_ = output_box(g_, a_.rows, a_.columns, place % boxes);
    pixels_ = box_.rows * box_.columns;
    origin_ = image_ * dst_.image + box_.top * dst_.row + box_.left * dst_.column;
    CONVSERVE_EXPECT(a_.stages || (is_nhwc_halves(a_.src) && g_.channels % kChunk == 0));
  }

  void run() {
    a_.stages ? stage_input() : aim_at_input();
    if (a_.ends_in_half()) write_rows(b_.dst_rows, dst_.row, dst_.column);
    const Int first = panels_.first * kHalfColumns;
    const Int end = min(first + panels_.count * kHalfColumns, g_.out_channels);
    for (Int column = first; column < end; column += kHalfColumns) {
      const Span outputs{column, min(kHalfColumns, end - column)};
      a_.ends_in_half() ? finish_in_half(outputs) : finish_in_floats(outputs);
    }
    if (!a_.ends_in_half()) return;
    const bool is_one_run = box_.columns == g_.x.out_size;
    for (Int y = 0; y < (is_one_run ? 1 : box_.rows); ++y) {
      map_halves(a_.epilogue.activation, a_.function,
                 {halves_of(dst_) + output_at(first) + y * dst_.row, dst_.column},
                 is_one_run ? pixels_ : box_.columns, end - first);
    }
  }

 private:
  Int output_at(Int column) const { return origin_ + group_ * g_.out_channels + column; }
  Int packed_column(Int column) const {
    return group_ * round_up(g_.out_channels, kHalfColumns) + column;
  }

  void write_rows(Offset* to, Int down, Int across) const {
    for (Int y = 0; y < box_.rows; ++y) {
      write_offsets(to + y * box_.columns, box_.columns, y * down, across);
    }
  }

  void write_tables(Steps down, Steps across) const {
    write_rows(b_.a_rows, down.output, across.output);
    const Int count = a_.pixel() / a_.chunk;
    Offset* to = b_.chunks;
    for (Int i = 0; i < g_.y.taps; ++i) {
      for (Int j = 0; j < g_.x.taps; ++j, to += count) {
        write_offsets(to, count, i * down.tap + j * across.tap, a_.chunk);
      }
    }
    *to = 0;
  }

  void aim_at_input() {
    const View& src = a_.src;
    input_ = halves_of(src) + image_ * src.image + group_ * g_.channels +
             box_.top * g_.y.stride * src.row + box_.left * g_.x.stride * src.column;
    write_tables({g_.y.stride * src.row, g_.y.dilation * src.row},
                 {g_.x.stride * src.column, g_.x.dilation * src.column});
  }

  void stage_input() {
    const StagedAxis y(g_.y, {box_.top, box_.rows}), x(g_.x, {box_.left, box_.columns});
    const Int pixel = a_.pixel(), row = x.length * pixel;
    for (Int i = 0; i < y.pieces; ++i) {
      for (Int j = 0; j < x.pieces; ++j) {
        stage_halves(a_.src, g_,
                     {image_, y.piece(i), x.piece(j), {group_ * g_.channels, g_.channels}},
                     {b_.staged + i * y.tap_step * row + j * x.tap_step * pixel, row, pixel});
      }
    }
    input_ = b_.staged;
    write_tables({y.output_step * row, y.tap_step * row},
                 {x.output_step * pixel, x.tap_step * pixel});
  }

  // Calls body(product, whether it is the last) for each span of a panel's terms.
  template <class Body>
  CONVSERVE_INLINE void each_span(Int column, Half* c, Body body) const {
    const Int chunks = a_.chunks(), span = a_.summing->span_chunks;
    const Offset* const end = b_.chunks + chunks;
    HalfProduct p{input_, b_.chunks, end, a_.weight + packed_column(column) * chunks * a_.chunk, c};
    p.run_chunks = a_.summing->run_chunks;
    for (; p.chunks != end; p.chunks = p.chunks_end) {
      p.chunks_end = p.chunks + min(span, end - p.chunks);
      body(p, p.chunks_end == end);
      p.b += span * a_.chunk * kHalfColumns;
      p.earlier = a_.widens ? nullptr : c;
    }
  }

  HalfTiles tiles_into(const Offset* c_rows, Span outputs) const {
    const Int height = a_.widens ? kNestedTileRows : kHalfTileRows;
    return {b_.a_rows, c_rows, pixels_, outputs.count, a_.chunk, height};
  }

  HalfTiles tiles_into_sums(Span outputs) const {
    write_offsets(b_.sum_rows, pixels_, 0, kHalfColumns);
    return tiles_into(b_.sum_rows, outputs);
  }

  void finish_in_half(Span outputs) const {
    const Int at = output_at(outputs.first);
    Half* to = halves_of(dst_) + at;
    const Half* residual = residual_at(a_.epilogue, at);
    const HalfClip clip(a_.epilogue.activation);
    const bool is_ragged = outputs.count % kHalfLanes;
    const HalfTiles tiles = is_ragged ? tiles_into_sums(outputs) : tiles_into(b_.dst_rows, outputs);
    each_span(outputs.first, is_ragged ? b_.sums : to, [&](HalfProduct& p, bool is_last) {
      if (is_last) p.bias = a_.bias + packed_column(outputs.first);
      if (is_last && !is_ragged) {
        p.residual = residual;
        p.sides = clip.sides;
        p.low = clip.low[0];
        p.high = clip.high[0];
      }
      tiles.multiply(p);
    });
    for (Int i = 0; is_ragged && i < pixels_; ++i) {
      const Int row = b_.dst_rows[i] / Int{sizeof(Half)};
      each_half_vector(outputs.count, [&](Int c, auto... lanes) CONVSERVE_LAMBDA {
        HalfVec sum[] = {load_halves(b_.sums + i * kHalfColumns + c)};
        if (residual) sum[0] += load_halves(residual + row + c, lanes...);
        clip(sum);
        store_halves(to + row + c, sum[0], lanes...);
      });
    }
  }

  void finish_in_floats(Span outputs) const {
    const HalfTiles tiles = tiles_into_sums(outputs);
    bool adds = false;
    each_span(outputs.first, b_.sums, [&](const HalfProduct& p, bool is_last) {
      tiles.multiply(p);
      if (!is_last && !a_.widens) return;
      widen_sums(b_.sums, pixels_, outputs.count, 1.f / a_.summing->boost,
                 {b_.totals, kHalfColumns}, adds);
      adds = true;
    });
    const float* bias = a_.float_bias + packed_column(outputs.first);
    const Staged totals{b_.totals, box_.columns * kHalfColumns, kHalfColumns};
    if (!is_nhwc_halves(dst_) || a_.epilogue.residual) {
      const Span channels{group_ * g_.out_channels + outputs.first, outputs.count};
      const Patch patch{image_, {box_.top, box_.rows}, {box_.left, box_.columns}, channels};
      return finish_pixels(a_.epilogue, bias, patch, totals);
    }
    // Finishing floats where they lie takes whole rows at a time, and halves a call for each
    // vector.
    const View in_place{b_.totals, Dtype::float32, 0, 1, 0, kHalfColumns};
    finish_pixels({in_place, nullptr, a_.epilogue.activation}, bias,
                  {0, {0, 1}, {0, pixels_}, {0, outputs.count}}, totals);
    const Int together =
        dst_.column == kHalfColumns && outputs.count == kHalfColumns ? box_.columns : 1;
    for (Int y = 0; y < box_.rows; ++y) {
      Half* to = halves_of(dst_) + output_at(outputs.first) + y * dst_.row;
      for (Int x = 0; x < box_.columns; x += together) {
        narrow_run(b_.totals + y * totals.row + x * kHalfColumns, together * outputs.count,
                   to + x * dst_.column);
      }
    }
  }

  const Arguments& a_;
  const Geometry& g_;
  const View& dst_;
  const Buffers b_;
  Span panels_;
  Box box_;
  Int group_, image_, pixels_, origin_;
  const Half* input_;
};

void gemm_fp16(const Arguments& arguments, Task task) {
  Scratch scratch(task);
  Part(arguments, task.index, scratch).run();
}

CONVSERVE_KERNEL("gemm_fp16", gemm_fp16, scratch_of<Buffers, Arguments>);

}  // namespace
}  // namespace convserve::CONVSERVE_ISA
