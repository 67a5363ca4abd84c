// Depthwise convolution on nhwc floats, with vectors along the channels of a tile's pixels.
//
// It suits images whose rows collide in the cache, which the stencil's bands of rows do not, and
// tensors that lie among another's channels.
//
// weight  [vector of channels][each tap, then the bias][lane]; the last overlaps the one before
// task    (image, box)
#include "stencil/tiles.h"

namespace convserve::CONVSERVE_ISA {
namespace {

constexpr int kShortTile = 4;
// A short tile takes a cache line of channels at once, or as much of one as the registers hold.
constexpr int kWide = kLanes == 16 ? 1 : kLanes == 4 && kRegisters == 32 ? 4 : 2;

struct Arguments {
  View src;
  Geometry geometry;
  const float* weight;
  Epilogue epilogue;
  Int rows, columns;  // of a box
  Int pixels;         // of a tile
  CONVSERVE_FIELDS(src, geometry, weight, epilogue, rows, columns, pixels)
};

struct Table : TileTable<float> {
  Table(const Arguments& a, Scratch& scratch) : TileTable(a.geometry, scratch) {}
};

template <int Taps, int Stride, int Pixels>
class Depthwise {
  using Walk = Tiles<float, Taps, Stride, Pixels>;

 public:
  static void run(const Arguments& a, const Table& table, const TileTask& task) {
    const View& dst = a.epilogue.dst;
    for (Int y = task.box.top; y < task.box.top + task.box.rows; ++y) {
      Walk::each_run(a.src, a.geometry, table, task, y, [&](Int x, Int tiles) {
        sweep(a, table.inputs, task.image * dst.image + y * dst.row + x * dst.column, tiles);
      });
    }
  }

 private:
  static __attribute__((noinline)) void sweep(const Arguments& a, const float* const* inputs,
                                              Int at, Int tiles) {
    constexpr int kVectors = Pixels == kShortTile ? kWide : 1;
    const Geometry& g = a.geometry;
    const Int lines = g.y.taps * g.x.taps / Taps, channels = g.groups;
    const Int filter = (lines * Taps + 1) * kLanes, across = a.epilogue.dst.column;
    for (Int shift = 0; tiles; --tiles, shift += Pixels * g.x.stride * a.src.column) {
      const PlainFinish finish(a.epilogue);
      const float* weight = a.weight;
      const auto block = [&]<int Vectors>(Constant<Vectors>, Int c) CONVSERVE_LAMBDA {
        Vec sums[Vectors][Pixels];
        const auto each = [&](auto body) CONVSERVE_LAMBDA {
          unroll<Pixels>([&](auto p) CONVSERVE_LAMBDA {
            unroll<Vectors>([&](auto v) CONVSERVE_LAMBDA { body(v, p); });
          });
        };
        each([&](int v, int p)
                 CONVSERVE_LAMBDA { sums[v][p] = load(weight + (v + 1) * filter - kLanes); });
        const float* const* line = inputs;
        const float* taps = weight;
        do {
          unroll<Vectors>([&](auto v) CONVSERVE_LAMBDA {
            add_line(line, shift + c + v * kLanes, taps + v * filter, sums[v]);
          });
          taps += Taps * kLanes;
        } while ((line += Walk::kSpan) != inputs + lines * Walk::kSpan);
        if (finish.residual) {
          each([&](int v, int p) CONVSERVE_LAMBDA {
            sums[v][p] += load(finish.residual + at + c + p * across + v * kLanes);
          });
        }
        float* first = finish.dst + at + c;
        asm("" : "+r"(first));  // or GCC steps a pointer for each pixel
        each([&](int v, int p) CONVSERVE_LAMBDA {
          store(first + p * across + v * kLanes, clamp(sums[v][p], finish.low, finish.high));
        });
        weight += Vectors * filter;
      };
      Int c = 0;
      for (; kVectors > 1 && c + kVectors * kLanes <= channels; c += kVectors * kLanes) {
        block(Constant<kVectors>{}, c);
      }
      for (; c < channels; c += kLanes) block(Constant<1>{}, min(c, channels - kLanes));
      a.epilogue.map(at, across, Pixels, channels);
      at += Pixels * across;
    }
  }

  // Each input is loaded once, and added to every window that holds it.
  static CONVSERVE_INLINE void add_line(const float* const* inputs, Int offset, const float* weight,
                                        Vec (&sums)[Pixels]) {
    Vec taps[Taps];
    unroll<Taps>([&](auto t) CONVSERVE_LAMBDA { taps[t] = load(weight + t * kLanes); });
    unroll<Walk::kSpan>([&](auto k) CONVSERVE_LAMBDA {
      const Vec x = load(inputs[k] + offset);
      unroll<Taps>([&](auto t) CONVSERVE_LAMBDA {
        constexpr int kFrom = k - t;
        if constexpr (kFrom >= 0 && kFrom % Stride == 0 && kFrom / Stride < Pixels) {
          sums[kFrom / Stride] = mul_add(x, taps[t], sums[kFrom / Stride]);
        }
      });
    });
  }
};

template <int Taps, int Stride>
auto kernel_of(Int pixels) {
  return pixels == kShortTile ? Depthwise<Taps, Stride, kShortTile>::run
                              : Depthwise<Taps, Stride, kMostTilePixels>::run;
}

auto kernel_for(const Axis& x, Int pixels) {
  const auto is = [&](Int taps, Int stride) {
    return x.taps == taps && x.stride == stride && x.dilation == 1;
  };
  if (is(3, 1)) return kernel_of<3, 1>(pixels);
  if (is(3, 2)) return kernel_of<3, 2>(pixels);
  if (is(5, 1)) return kernel_of<5, 1>(pixels);
  if (is(5, 2)) return kernel_of<5, 2>(pixels);
  if (is(7, 1)) return kernel_of<7, 1>(pixels);
  return kernel_of<1, 1>(pixels);
}

void depthwise(const Arguments& a, Task task) {
  Scratch scratch(task);
  const Table table(a, scratch);
  const Geometry& g = a.geometry;
  CONVSERVE_EXPECT(g.groups >= kLanes && a.columns >= a.pixels && a.epilogue.is_plain());
  __builtin_memset(table.zeros, 0, g.groups * sizeof(float));
  kernel_for(g.x, a.pixels)(a, table, TileTask(g, a.rows, a.columns, task.index));
}

CONVSERVE_KERNEL("depthwise_nhwc", depthwise, scratch_of<Table, Arguments>);
CONVSERVE_FIGURES("depthwise_nhwc_lines", 3, 1, 3, 2, 5, 1, 5, 2, 7, 1);
CONVSERVE_FIGURES("depthwise_nhwc_pixels", kMostTilePixels, kShortTile);

}  // namespace
}  // namespace convserve::CONVSERVE_ISA
