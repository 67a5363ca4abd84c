#include "filter/strip.h"

namespace convserve::CONVSERVE_ISA::filter {

Strip::Strip(const Boxes& boxes, const Box& box, Int ahead, Scratch& scratch)
    : boxes_(boxes),
      input_(input_box(boxes.geometry.y, boxes.geometry.x, box)),
      row_count_(input_.rows + ahead) {
  const Axis& x = boxes.geometry.x;
  const Int columns = reach(x, boxes.columns);
  const Int after = max(reach(x, x.out_size) - x.pad - x.size, 0);
  const bool constant = boxes.geometry.padding == PaddingMode::zeros;
  const Int borrowed = constant ? 0 : min(x.pad, x.size) + min(after, x.size);
  longest_run_ = min(columns, x.size) * boxes.pixel;
  length = (columns + borrowed) * boxes.pixel + 2 * kLine + 3 * kOvershoot + 1;
  rows_ = scratch.take<const void*>(3 * (reach(boxes.geometry.y, boxes.rows) + ahead));
  sources_ = scratch.take<Int>(min(columns, x.pad + after) * boxes.pixel);
  constant_row_ = take_with_slack<float>(scratch, constant ? longest_run_ : 0);
}

void Strip::add_run(Int first, Int end, Int place) {
  const Int pixel = boxes_.pixel;
  CONVSERVE_EXPECT(place + (end - first) * pixel + kOvershoot < length);
  runs_[run_count_] = {first * pixel, (end - first) * pixel, place,
                       rows_ + run_count_ * row_count_};
  ++run_count_;
}

void Strip::cut() {
  const Geometry& g = boxes_.geometry;
  const Int pixel = boxes_.pixel, left = input_.left, right = left + input_.columns;
  const Int first = min(max(left, 0), right), end = max(min(right, g.x.size), first);
  origin = -(first - left) * pixel & (2 * kLine - 1);  // so that the pass down stores whole lines
  const auto place_of = [&](Int column) { return origin + (column - left) * pixel; };
  if (first < end) add_run(first, end, place_of(first));

  Int* source = sources_;
  Int spare = place_of(right) + kOvershoot;
  const Int sides[2][2] = {{left, first}, {end, right}};
  for (int side = 0; side < 2; ++side) {
    const auto [from, to] = sides[side];
    margins_[side] = {place_of(from), (to - from) * pixel};
    Int lowest = g.x.size, highest = -1;
    for (Int i = from; i < to; ++i) {
      const Int column = padded_index(i, g.x.size, g.padding);
      lowest = min(lowest, column), highest = max(highest, column);
    }
    Int zeroth = place_of(0);
    if (highest >= 0 && (lowest < first || highest >= end)) {
      add_run(lowest, highest + 1, spare);
      zeroth = spare - lowest * pixel;
      spare += (highest + 1 - lowest) * pixel + kOvershoot;
    }
    for (Int i = from; i < to; ++i) {
      const Int column = padded_index(i, g.x.size, g.padding);
      for (Int c = 0; c < pixel; ++c) {
        *source++ = column < 0 ? length - 1 : zeroth + column * pixel + c;
      }
    }
  }
}

void Strip::select(Int image, Int channel, float outside) {
  const View& src = boxes_.src;
  const Geometry& g = boxes_.geometry;
  with_items(src.data, src.dtype, [&]<class Item>(Item* items) {
    Item* const constant = reinterpret_cast<Item*>(constant_row_);
    if (g.padding == PaddingMode::zeros && (input_.top < 0 || input_.top + row_count_ > g.y.size)) {
      for (Int i = 0; i < longest_run_; i += kLanes) {
        store_rounded(constant + i, splat(outside), kLanes);
      }
    }
    const Item* plane = items + image * src.image + channel * src.channel;
    for (Int i = 0; i < row_count_; ++i) {
      const Int y = padded_index(input_.top + i, g.y.size, g.padding);
      for (const Run& run : *this) run.rows[i] = y < 0 ? constant : plane + y * src.row + run.first;
    }
  });
}

}  // namespace convserve::CONVSERVE_ISA::filter
