// Depthwise convolution in half arithmetic on nhwc halves, with vectors along the channels.
//
// weight  [vector of channels][each tap, then the bias][lane]; the last overlaps the one before
// task    (image, box)
#include "common/fp16/epilogue.h"
#include "stencil/tiles.h"

namespace convserve::CONVSERVE_ISA {
namespace {

struct Arguments {
  View src;
  Geometry geometry;
  const Half* weight;
  Epilogue epilogue;
  HalfFunction function;
  Int rows, columns;  // of a box
  Int pixels;         // of a tile
  CONVSERVE_FIELDS(src, geometry, weight, epilogue, function, rows, columns, pixels)
};

struct Table : TileTable<Half> {
  Table(const Arguments& a, Scratch& scratch) : TileTable(a.geometry, scratch) {}
};

// `Lines` is 0 unless it is known.
template <int Taps, int Stride, int Pixels, int Lines>
class Stencil {
  using Walk = Tiles<Half, Taps, Stride, Pixels>;
  static constexpr int kSpan = Walk::kSpan;

 public:
  static void run(const Arguments& a, const Table& table, const TileTask& task) {
    const Geometry& g = a.geometry;
    const View& dst = a.epilogue.dst;
    const Box box = task.box;
    for (Int y = box.top; y < box.top + box.rows; ++y) {
      const Int row = task.image * dst.image + y * dst.row;
      Walk::each_run(a.src, g, table, task, y, [&](Int x, Int tiles) CONVSERVE_LAMBDA {
        sweep(a, table.inputs, row + x * dst.column, tiles);
      });
      map_halves(a.epilogue.activation, a.function,
                 {halves_of(dst) + row + box.left * dst.column, dst.column}, box.columns, g.groups);
    }
  }

 private:
  static __attribute__((noinline)) void sweep(const Arguments& a, const Half* const* table, Int at,
                                              Int tiles) {
    const Geometry& g = a.geometry;
    const Int lines = Lines ? Lines : g.y.taps * g.x.taps / Taps, channels = g.groups;
    const Int across = a.epilogue.dst.column, advance = Pixels * g.x.stride * a.src.column;
    const HalfClip clip(a.epilogue.activation);
    const Half *const weights = a.weight, *const residual = residual_at(a.epilogue, 0);
    Half* const dst = halves_of(a.epilogue.dst);
    for (Int shift = 0; tiles; --tiles, shift += advance, at += Pixels * across) {
      const Half* weight = weights;
      for (Int next = 0; next < channels; next += kHalfLanes) {
        const Int c = min(next, channels - kHalfLanes);
        const Half* bias = weight + lines * Taps * kHalfLanes;
        // Nine roundings of a large bias keep the contract; more terms are summed without it.
        constexpr bool kFromBias = Lines && Lines * Taps <= 9;
        HalfVec sums[Pixels];
        unroll<Pixels>(
            [&](auto p) CONVSERVE_LAMBDA { sums[p] = kFromBias ? load_again(bias) : HalfVec{}; });
        const auto add = [&](Int line) CONVSERVE_LAMBDA {
          add_line(table + line * kSpan, shift + c, weight + line * Taps * kHalfLanes, sums);
        };
        if constexpr (Lines) {
          unroll<Lines>(add);
        } else {
          for (Int line = 0; line < lines; ++line) add(line);
        }
        const auto each = [&](auto* items, auto body) CONVSERVE_LAMBDA {
          auto* first = items + at + c;
          asm("" : "+r"(first));  // or GCC steps a pointer for each pixel
          unroll<Pixels>([&](auto p) CONVSERVE_LAMBDA { body(first + p * across, sums[p]); });
        };
        if (!kFromBias)
          unroll<Pixels>([&](auto p) CONVSERVE_LAMBDA { sums[p] += load_halves(bias); });
        if (residual) {
          each(residual, [](const Half* p, HalfVec& it) CONVSERVE_LAMBDA { it += load_halves(p); });
        }
        clip(sums);
        each(dst, [](Half* p, HalfVec it) CONVSERVE_LAMBDA { store_halves(p, it); });
        weight = bias + kHalfLanes;
      }
    }
  }

  static CONVSERVE_INLINE void add_line(const Half* const* inputs, Int offset, const Half* weight,
                                        HalfVec (&sums)[Pixels]) {
    HalfVec x[kSpan];
    unroll<kSpan>([&](auto k) CONVSERVE_LAMBDA { x[k] = load_halves(inputs[k] + offset); });
    unroll<Taps>([&](auto t) CONVSERVE_LAMBDA {
      const HalfVec w = load_halves(weight + t * kHalfLanes);
      unroll<Pixels>([&](auto p)
                         CONVSERVE_LAMBDA { sums[p] = mul_add(x[p * Stride + t], w, sums[p]); });
    });
  }
};

template <int Taps, int Stride, int Lines = 0>
auto stencil_of(Int pixels) {
  if (pixels == kMostTilePixels) return Stencil<Taps, Stride, kMostTilePixels, Lines>::run;
  if (pixels == 5) return Stencil<Taps, Stride, 5, Lines>::run;
  if (pixels == 4) return Stencil<Taps, Stride, 4, Lines>::run;
  return Stencil<1, 1, 1, 0>::run;
}

auto stencil_for(const Geometry& g, Int pixels) {
  const auto is = [&](Int taps, Int stride) {
    return g.x.taps == taps && g.x.stride == stride && g.x.dilation == 1;
  };
  if (is(3, 1) && g.y.taps == 3) return stencil_of<3, 1, 3>(pixels);
  if (is(3, 2) && g.y.taps == 3) return stencil_of<3, 2, 3>(pixels);
  if (is(5, 1)) return stencil_of<5, 1>(pixels);
  if (is(5, 2)) return stencil_of<5, 2>(pixels);
  if (is(7, 1)) return stencil_of<7, 1>(pixels);
  return stencil_of<1, 1>(pixels);
}

void depthwise(const Arguments& a, Task task) {
  Scratch scratch(task);
  const Table table(a, scratch);
  const Geometry& g = a.geometry;
  CONVSERVE_EXPECT(g.groups >= kHalfLanes && a.columns >= a.pixels);
  __builtin_memset(table.zeros, 0, g.groups * sizeof(Half));
  stencil_for(g, a.pixels)(a, table, TileTask(g, a.rows, a.columns, task.index));
}

CONVSERVE_KERNEL("depthwise_fp16", depthwise, scratch_of<Table, Arguments>);
CONVSERVE_FIGURES("depthwise_fp16_pixels", kMostTilePixels, 5, 4, 1);

}  // namespace
}  // namespace convserve::CONVSERVE_ISA
