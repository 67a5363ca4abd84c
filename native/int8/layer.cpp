#include "int8/layer.h"

namespace convserve::CONVSERVE_ISA {
namespace {

alignas(64) constexpr std::uint32_t kZeros[kPanel] = {};

CONVSERVE_FIGURES("int8_panel", kPanel);
CONVSERVE_FIGURES("int8_bias", kLaneFma ? __builtin_bit_cast(std::uint32_t, kRounder) : 0);

}  // namespace

Work::Work(const Layer& layer, Int index) {
  const Geometry& g = layer.geometry;
  const Int boxes = box_count(g, layer.rows, layer.columns);
  const Int slices = ceil_div(layer.group_panels(), layer.panels);
  box = output_box(g, layer.rows, layer.columns, index % boxes);
  index /= boxes;
  image = index % g.batch;
  index /= g.batch;
  first_panel = index % slices * layer.panels;
  panels = min(layer.panels, layer.group_panels() - first_panel);
  group = index / slices;
}

Results::Results(const Layer& layer, Scratch& scratch, bool ragged) : layer_(layer) {
  CONVSERVE_EXPECT(layer.dst.channel == 1);
  const bool raw = !layer.plain || layer.weight_zeros;
  if (!raw && !ragged && !layer.mapped && layer.geometry.out_channels % kPanel == 0) {
    pixel_ = layer.dst.column;
    row_ = layer.dst.row;
    return;
  }
  pixel_ = (layer.panels + !!layer.weight_zeros) * kPanel;
  row_ = layer.columns * pixel_;
  if (raw) sums_ = scratch.take<std::uint32_t>(layer.rows * row_);
  codes_ = scratch.take<Code>((raw ? 1 : layer.rows) * row_);
}

Int Results::first_output(const Work& work) const {
  const View& dst = layer_.dst;
  return work.image * dst.image + work.box.top * dst.row + work.box.left * dst.column +
         work.group * layer_.geometry.out_channels + work.first_panel * kPanel;
}

Finisher Results::finisher(const Work& work, Int panel) const {
  const Int slot = (work.group * layer_.group_panels() + work.first_panel + panel) * kPanel;
  if (sums_) return {sums_ + panel * kPanel, layer_.starts + slot, nullptr, Shorts{}};
  Code* to = codes_ ? codes_ : static_cast<Code*>(layer_.dst.data) + first_output(work);
  return {to + panel * kPanel, layer_.starts + slot, layer_.multipliers + slot,
          splat_shorts(layer_.coding->out_zero), layer_.biased != 0};
}

Finisher Results::totals_finisher() const {
  return {sums_ + layer_.panels * kPanel, kZeros, nullptr, Shorts{}};
}

// Floats go to the output, and codes to scratch.
void Results::scale_row(const Work& work, const std::uint32_t* sums, Int output) const {
  const Layer& a = layer_;
  const Int slot = (work.group * a.group_panels() + work.first_panel) * kPanel;
  const Int width = min(work.panels * kPanel, a.geometry.out_channels - work.first_panel * kPanel);
  for (Int x = 0; x < work.box.columns; ++x, sums += pixel_, output += a.dst.column) {
    for (Int c = 0; c < width; c += kLanes) {
      Sums sum = load_as<Sums>(sums + c);
      if (a.weight_zeros) sum -= load_as<Sums>(a.weight_zeros + slot + c) * sums[a.panels * kPanel];
      const Vec v = to_floats(sum) * load(a.multipliers + slot + c) + load(a.offsets + slot + c);
      if (a.dst.dtype == Dtype::float32) {
        store(a.dst.floats() + output + c, v, lanes_of(width - c));
      } else {
        store_steps(codes_ + x * pixel_ + c, v, *a.coding, kLanes);
      }
    }
  }
}

void Results::flush(const Work& work) const {
  if (!codes_) return;
  const Layer& a = layer_;
  const Int width = min(work.panels * kPanel, a.geometry.out_channels - work.first_panel * kPanel);
  const bool joined = !sums_ && work.box.columns == a.columns && a.columns == a.geometry.x.out_size;
  const Int together = joined ? work.box.rows : 1;
  for (Int y = 0, output = first_output(work); y < work.box.rows; y += together) {
    if (sums_) scale_row(work, sums_ + y * row_, output + y * a.dst.row);
    if (a.dst.dtype == Dtype::float32) continue;
    move_rows({sums_ ? codes_ : codes_ + y * row_, pixel_},
              {static_cast<Code*>(a.dst.data) + output + y * a.dst.row, a.dst.column},
              together * work.box.columns, width, a.mapped ? a.coding->table : nullptr);
  }
}

void PixelList::fill(const Box& box, Int down, Int across, const Results& results,
                     int tile_rows) const {
  using Ints = VectorOf<Int, kLanes / 2>::Type;
  CONVSERVE_EXPECT(tile_rows >= kLanes / 2);
  Ints lanes{};
  for (int i = 0; i < kLanes / 2; ++i) lanes[i] = i;
  const Int pixel = results.place(0, 1), columns = box.columns, count = box.rows * columns;
  const Ints first_sources = lanes * across, first_places = lanes * pixel;
  Int *const to_sources = sources, *const to_places = places;
  for (Int y = 0; y < box.rows; ++y) {
    Ints source = first_sources + y * down, place = first_places + results.place(y, 0);
    for (Int at = y * columns; at < (y + 1) * columns; at += kLanes / 2) {
      store_as(to_sources + at, source);
      store_as(to_places + at, place);
      source += across * (kLanes / 2);
      place += pixel * (kLanes / 2);
    }
  }
  repeat_last(count, tile_rows);
}

void PixelList::repeat_last(Int count, int tile_rows) const {
  for (Int at = count; count && at < count + tile_rows; ++at) {
    sources[at] = sources[count - 1];
    places[at] = places[count - 1];
  }
}

}  // namespace convserve::CONVSERVE_ISA
