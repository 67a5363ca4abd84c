// Depthwise convolution in half arithmetic on nhwc halves, with vectors along the channels.
//
// A tile is a few neighbouring pixels of a row. It finds its inputs through a table of pointers,
// so padding of any kind costs no copy. A ragged end, of a row or of the channels, overlaps the
// tile or vector before it.
//
// weight  [vector of channels][each tap, then the bias][lane]
// task    (image, box)
#include "common/fp16/epilogue.h"
#include "common/window.h"

namespace convserve::CONVSERVE_ISA {
namespace {

constexpr int kMostPixels = 7;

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

struct Buffers {
  Buffers(const Arguments& a, Scratch& scratch)
      : table(scratch.take<const Half*>(a.geometry.y.taps * a.geometry.x.taps * kMostPixels)),
        zeros(scratch.take<Half>(a.geometry.groups)) {}

  const Half** table;
  Half* zeros;
};

// A line is `Taps` taps across, whose windows share their inputs. With one tap, which serves
// every geometry, each tap of the filter is a line. `Lines` is 0 unless it is known.
template <int Taps, int Stride, int Pixels, int Lines>
class Stencil {
 public:
  static constexpr int kSpan = (Pixels - 1) * Stride + Taps;

  static void run(const Arguments& a, const Buffers& buffers, Int image, Box box) {
    const Geometry& g = a.geometry;
    const View& dst = a.epilogue.dst;
    for (Int y = box.top; y < box.top + box.rows; ++y) {
      const Int row = image * dst.image + y * dst.row, end = box.left + box.columns;
      for (Int x = box.left; x < end;) {
        x = min(x, end - Pixels);
        const Int tiles = aim(a, buffers, image, y, x) ? tiles_inside(g.x, x, end) : 1;
        sweep(a, buffers.table, row + x * dst.column, tiles);
        x += tiles * Pixels;
      }
      map_halves(a.epilogue.activation, a.function,
                 {halves_of(dst) + row + box.left * dst.column, dst.column}, box.columns, g.groups);
    }
  }

 private:
  // From a tile that has no padding, how many in a row have none.
  static Int tiles_inside(const Axis& axis, Int x, Int end) {
    const Int room = axis.size + axis.pad - x * axis.stride - reach(axis, Pixels);
    return min(room / (Pixels * axis.stride) + 1, (end - x) / Pixels);
  }

  // Fills the table. Whether the tile has no padding, so that the table also serves later ones.
  static bool aim(const Arguments& a, const Buffers& buffers, Int image, Int y, Int x) {
    const Geometry& g = a.geometry;
    const Int left = x * g.x.stride - g.x.pad, across = Taps == 1 ? g.x.taps : 1;
    bool is_inside = left >= 0 && left + reach(g.x, Pixels) <= g.x.size;
    for (Int j = 0; j < across; ++j) {
      Int columns[kSpan];
      unroll<kSpan>([&](auto k) CONVSERVE_LAMBDA {
        columns[k] = left + j * g.x.dilation + k * (Taps == 1 ? g.x.stride : 1);
      });
      if (!is_inside) {
        for (Int& it : columns) it = padded_index(it, g.x.size, g.padding);
      }
      for (Int i = 0; i < g.y.taps; ++i) {
        const Int line = y * g.y.stride + i * g.y.dilation - g.y.pad;
        const Int at = padded_index(line, g.y.size, g.padding);
        const Half* row = halves_of(a.src) + image * a.src.image + max(at, 0) * a.src.row;
        const Half *zeros = buffers.zeros, **to = buffers.table + (i * across + j) * kSpan;
        const Int step = a.src.column;
        unroll<kSpan>([&](auto k) CONVSERVE_LAMBDA {
          to[k] = (at | columns[k]) < 0 ? zeros : row + columns[k] * step;
        });
        is_inside &= at >= 0;
      }
    }
    return is_inside;
  }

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
  if (pixels == kMostPixels) return Stencil<Taps, Stride, kMostPixels, Lines>::run;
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
  const Buffers buffers(a, scratch);
  const Geometry& g = a.geometry;
  CONVSERVE_EXPECT(g.groups >= kHalfLanes && a.columns >= a.pixels);
  __builtin_memset(buffers.zeros, 0, g.groups * sizeof(Half));
  // The boxes of a row are nearly equal, so that each holds a whole tile.
  const Int across = max(g.x.out_size / a.columns, 1), down = ceil_div(g.y.out_size, a.rows);
  const Int part = task.index % across, top = task.index / across % down * a.rows;
  const Int left = g.x.out_size * part / across, right = g.x.out_size * (part + 1) / across;
  stencil_for(g, a.pixels)(a, buffers, task.index / (across * down),
                           {top, left, min(a.rows, g.y.out_size - top), right - left});
}

CONVSERVE_KERNEL("depthwise_fp16", depthwise, scratch_of<Buffers, Arguments>);
CONVSERVE_FIGURES("depthwise_fp16_pixels", kMostPixels, 5, 4, 1);

}  // namespace
}  // namespace convserve::CONVSERVE_ISA
