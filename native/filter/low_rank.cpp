// Filters that are a column times a row, or a sum of a few such terms.
//
// columns, rows  [channel][term][tap]. With `alike`, only one channel's
// weight         the filters themselves, if there are several terms and the input may not be finite
// mirror         see `across`
#include "filter/passes.h"
#include "winograd/redo.h"

namespace convserve::CONVSERVE_ISA::filter {
namespace {

CONVSERVE_FIGURES("filter_blocks", kBand, kDown, kAcross);

struct Arguments {
  Boxes boxes;
  const float *columns, *rows, *bias, *weight;
  Int rank, mirror, alike;
  CONVSERVE_FIELDS(boxes, columns, rows, bias, weight, rank, mirror, alike)
};

template <int Mirror, class Item>
__attribute__((noinline)) void write_row(const Row<Floats>& row, const float* line, float bias,
                                         Item* out) {
  across<Floats, Mirror>(row, line, splat(bias), out, [](Item* to, Vec* sums) CONVSERVE_LAMBDA {
    store_four(to, sums);
    store_four(to + 4 * kLanes, sums + 4);
  });
}

// Terms of both signs turn an infinity into a NaN, and may overflow where their sum would not.
void redo_row(const Arguments& a, Patch patch, float bias, float* sums) {
  const Boxes& boxes = a.boxes;
  const Int count = patch.columns.count * boxes.pixel;
  Vec stray = zero();
  for (Int i = 0; i < count; i += kLanes) {
    stray = mul_add(load(sums + i, lanes_of(count - i)), zero(), stray);
  }
  for (Int c = 0; c < boxes.pixel && !is_finite(stray); ++c, ++patch.channels.first) {
    redo_directly(boxes.src, boxes.geometry, a.weight, patch, {sums + c, 0, boxes.pixel});
  }
  for (Int i = 0; i < count; i += kLanes) store(sums + i, load(sums + i) + splat(bias));
}

void low_rank(const Arguments& a, Task task) {
  const Geometry& g = a.boxes.geometry;
  CONVSERVE_EXPECT(a.alike || a.boxes.pixel == 1);
  Scratch scratch(task);
  Bands<Floats> bands(a.boxes, a.rank, scratch, task.index);
  bands.start();
  const auto pass = [&](Int rows) {
    return with_items(a.boxes.src.data, a.boxes.src.dtype,
                      [&]<class Item>(Item*) { return down_pass<Floats, Item>(rows, g.y.taps); });
  };
  a.boxes.each_plane(task.index, [&](Int image, Int channel) {
    const Int own = a.alike ? 0 : channel;
    const auto write = [&](const Row<Floats>& row, const float* line, auto* out) {
      with_mirror(a.mirror,
                  [&](auto it) { write_row<it>(row, line, a.weight ? 0 : a.bias[own], out); });
    };
    const auto amend = [&](Int y, float* sums) {
      const Patch patch{image, {y, 1}, {bands.box.left, bands.box.columns}, {channel, 1}};
      if (a.weight) redo_row(a, patch, a.bias[own], sums);
    };
    bands.filter(image, channel, a.columns + own * a.rank * g.y.taps,
                 a.rows + own * a.rank * g.x.taps, !a.weight, pass, write, amend);
  });
}

Workspace workspace(const Arguments& a) {
  Scratch counted;
  const Bands<Floats> bands(a.boxes, a.rank, counted);
  return {counted.used()};
}

CONVSERVE_KERNEL("low_rank", low_rank, workspace);

}  // namespace
}  // namespace convserve::CONVSERVE_ISA::filter
