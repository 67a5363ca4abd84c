// A filter of 8-bit pixels that is a multiple of a column times a row of small whole numbers, such
// as Sobel's. Its sums are exact in 16 bits, of which a vector holds twice as many as floats.
//
// column, row  their taps, as Wholes::Weight
// levels       the multiple, the bias, and what sums start from so that they fit int16
#include "filter/passes.h"

namespace convserve::CONVSERVE_ISA::filter {
namespace {

struct Levels {
  float scale, bias, start;
};

struct Arguments {
  Boxes boxes;
  const std::uint32_t *column, *row;
  const Levels* levels;
  Int mirror;
  CONVSERVE_FIELDS(boxes, column, row, levels, mirror)
};

template <int Mirror, class Item>
__attribute__((noinline)) void write_row(const Row<Wholes>& row, const std::uint16_t* line,
                                         const Levels& levels, Item* out) {
  if (std::is_same_v<Item, std::int16_t> && levels.scale == 1 && levels.bias == 0 &&
      levels.start == 0) {
    return across<Wholes, Mirror>(
        row, line, Shorts{}, out, [](Item* to, Shorts* sums) CONVSERVE_LAMBDA {
          unroll<kAcross>([&](auto v)
                              CONVSERVE_LAMBDA { store_as(to + v * Wholes::kCount, sums[v]); });
        });
  }
  const Vec scale = splat(levels.scale), bias = splat(levels.bias);
  const Shorts start = splat_shorts(static_cast<int>(levels.start));
  across<Wholes, Mirror>(row, line, start, out, [=](Item* to, Shorts* sums) CONVSERVE_LAMBDA {
    std::int16_t wholes[kBlock<Wholes>];
    unroll<kAcross>([&](auto v)
                        CONVSERVE_LAMBDA { store_as(wholes + v * Wholes::kCount, sums[v]); });
    asm("" : "+m"(wholes));  // a load widens them more cheaply than shuffles do
    for (int first = 0; first < kBlock<Wholes>; first += 4 * kLanes) {
      Vec four[4];
      unroll<4>([&](auto v) CONVSERVE_LAMBDA {
        four[v] = mul_add(load(wholes + first + v * kLanes), scale, bias);
      });
      store_four(to + first, four);
    }
  });
}

void whole(const Arguments& a, Task task) {
  CONVSERVE_EXPECT(a.boxes.src.dtype == Dtype::uint8);
  Scratch scratch(task);
  Bands<Wholes> bands(a.boxes, 1, scratch, task.index);
  bands.start();
  const auto pass = [&](Int rows) {
    return down_pass<Wholes, std::uint8_t>(rows, a.boxes.geometry.y.taps);
  };
  const auto write = [&](const Row<Wholes>& row, const std::uint16_t* line, auto* out) {
    with_mirror(a.mirror, [&](auto it) { write_row<it>(row, line, *a.levels, out); });
  };
  a.boxes.each_plane(task.index, [&](Int image, Int channel) {
    bands.filter(image, channel, a.column, a.row, true, pass, write, [](Int, float*) {});
  });
}

Workspace workspace(const Arguments& a) {
  Scratch counted;
  const Bands<Wholes> bands(a.boxes, 1, counted);
  return {counted.used()};
}

CONVSERVE_KERNEL("whole_separable", whole, workspace);

}  // namespace
}  // namespace convserve::CONVSERVE_ISA::filter
