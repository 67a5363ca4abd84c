// Winograd's F(2x2, 3x3) and F(4x4, 3x3) in whole numbers, so their sums are exact.
//
// The filters' matrix is scaled by 2 or 24 to make it whole, which scales each sum by 4 or 576.
// All arithmetic wraps. F(4, 3) takes off the 9 by its inverse modulo 2^32 and the 64 by a shift,
// so it needs sums under 2^25.
//
// weights  [panel][point][channels / kGroup][kPanel][kGroup], channels padded to whole steps
// rows, columns  multiples of the tile's side
#include "int8/widened.h"

namespace convserve::CONVSERVE_ISA {
namespace {

using Item = Widened::Item;
constexpr int kShorts = 2 * kLanes;

template <int Side>
struct Transform;

template <>
struct Transform<2> {
  static CONVSERVE_INLINE void source(const Shorts (&d)[4], Shorts (&v)[4]) {
    v[0] = d[0] - d[2], v[1] = d[1] + d[2], v[2] = d[2] - d[1], v[3] = d[1] - d[3];
  }
  static CONVSERVE_INLINE void destination(const Sums (&m)[4], Sums (&y)[2]) {
    y[0] = m[0] + m[1] + m[2], y[1] = m[1] - m[2] - m[3];
  }
  static CONVSERVE_INLINE Sums unscaled(Sums y) { return Sums(IntVec(y) >> 2); }
};

template <>
struct Transform<4> {
  static CONVSERVE_INLINE void source(const Shorts (&d)[6], Shorts (&v)[6]) {
    const Shorts a = d[4] - (d[2] << 2), b = d[3] - (d[1] << 2), c = d[4] - d[2], e = d[3] - d[1];
    v[0] = ((d[0] - d[2]) << 2) + c, v[5] = d[5] - d[3] - (e << 2);
    v[1] = a + b, v[2] = a - b, v[3] = c + (e + e), v[4] = c - (e + e);
  }
  // The filters' last point is packed at a quarter of its size, to fit 16 bits.
  static CONVSERVE_INLINE void destination(const Sums (&m)[6], Sums (&y)[4]) {
    const Sums a = m[1] + m[2], b = m[1] - m[2], c = m[3] + m[4], e = m[3] - m[4];
    y[0] = m[0] + a + c, y[1] = b + (e + e), y[2] = a + (c << 2), y[3] = b + ((e + e + m[5]) << 2);
  }
  static CONVSERVE_INLINE Sums unscaled(Sums y) {
    Sums inverse_of_9 = Sums{} + 0x38e38e39u;
#if defined(CONVSERVE_X86)
    asm("" : "+v"(inverse_of_9));  // or GCC spells the product out in shifts
#endif
    return Sums(IntVec(y * inverse_of_9) >> 6);
  }
};

// `points` is [point][tile][depth].
__attribute__((noinline)) void multiply_points(const Item* points, Int count, Int point, Int tiles,
                                               Int depth, Int stride, const Item* weights,
                                               std::uint32_t* to, Int to_point) {
  // Far enough ahead that even the first tile of a short depth finds its weights fetched.
  Prefetcher ahead(weights + max(depth, 128) * kPanel, Widened::kTurn * kPanel * sizeof(Item),
                   ceil_div(tiles, Widened::kRows));
  for (Int p = 0; p < count; ++p, points += point, weights += depth * kPanel, to += to_point) {
    ahead.address = reinterpret_cast<std::uintptr_t>(weights + max(depth, 128) * kPanel);
    in_tiles<Widened::kRows, Widened::kRowStep>(tiles, [&](auto rows, Int first) CONVSERVE_LAMBDA {
      const Item* pixels[rows.value];
      unroll<rows.value>([&](auto r)
                             CONVSERVE_LAMBDA { pixels[r] = points + (first + r) * stride; });
      Tile<rows.value> sums = {};
      Widened::add(sums, pixels, 0, depth, weights, ahead);
      unroll<rows.value * kPanelVectors>([&](auto i) CONVSERVE_LAMBDA {
        store_as(to + first * kPanel + i * kLanes, sums[i / kPanelVectors][i % kPanelVectors]);
      });
    });
  }
}

template <int Side>
class Winograd {
  static constexpr int kReach = Side + 2, kPoints = kReach * kReach;

 public:
  Winograd(const Layer& layer, Scratch& scratch)
      : a_(layer),
        g_(layer.geometry),
        results_(layer, scratch, g_.y.out_size % Side || g_.x.out_size % Side),
        stride_(round_up(g_.channels, kShorts)) {
    const Int tiles = round_up(a_.rows / Side * (a_.columns / Side), Widened::kRowStep);
    // An odd number of cache lines apart, the points of a tile fall in different sets.
    point_ = 2 * odd_lines(tiles * stride_ / 2);
    product_ = odd_lines(tiles * kPanel);
    patch_ = scratch.take<Item>((a_.rows + 2) * (a_.columns + 2) * g_.channels + kStagingSlack);
    points_ = scratch.take<Item>(kPoints * point_);
    products_ = scratch.take<std::uint32_t>(kPoints * product_);
  }

  static void run(const Layer& layer, Task task) {
    Scratch scratch(task);
    Winograd(layer, scratch).make(Work(layer, task.index));
  }

 private:
  void make(const Work& work) const {
    CONVSERVE_EXPECT(g_.groups == 1 && a_.rows % Side == 0 && a_.columns % Side == 0);
    const Int down = ceil_div(work.box.rows, Side), across = ceil_div(work.box.columns, Side);
    const Patch patch(g_, {work.box.top, work.box.left, down * Side, across * Side});
    stage(a_.src, g_, {work.image, 0, g_.channels}, patch, a_.coding->zeros[0], patch_,
          g_.channels);
    const Int row = patch.x.count * g_.channels, depth = round_up(g_.channels, Widened::kStep);
    for (Int y = 0; y < down; ++y) {
      for (Int x = 0; x < across; ++x) {
        transform_source(patch_ + Side * (y * row + x * g_.channels), row,
                         points_ + (y * across + x) * stride_);
      }
    }
    for (Int i = 0; i < work.panels; ++i) {
      const Item* weights =
          static_cast<const Item*>(a_.weights) + (work.first_panel + i) * kPoints * depth * kPanel;
      multiply_points(points_, kPoints, point_, down * across, depth, stride_, weights, products_,
                      product_);
      const Finisher finisher = results_.finisher(work, i);
      for (Int y = 0; y < down; ++y) {
        for (Int x = 0; x < across; ++x) {
          transform_destination(products_ + (y * across + x) * kPanel, finisher,
                                results_.place(Side * y, Side * x));
        }
      }
    }
    results_.flush(work);
  }

  __attribute__((noinline)) void transform_source(const Item* from, Int row, Item* to) const {
    const Int channels = g_.channels, point = point_;
    for (Int c = 0; c < channels; c += kShorts) {
      Shorts half[kReach][kReach], given[kReach], made[kReach];
      const Item* source = from + c;
      for (int i = 0; i < kReach; ++i, source += row) {
        unroll<kReach>([&](auto j)
                           CONVSERVE_LAMBDA { given[j] = load_as<Shorts>(source + j * channels); });
        Transform<Side>::source(given, half[i]);
      }
      Item* target = to + c;
      for (int j = 0; j < kReach; ++j, target += point) {
        unroll<kReach>([&](auto i) CONVSERVE_LAMBDA { given[i] = half[i][j]; });
        Transform<Side>::source(given, made);
        unroll<kReach>([&](auto i)
                           CONVSERVE_LAMBDA { store_as(target + i * kReach * point, made[i]); });
      }
    }
  }

  __attribute__((noinline)) void transform_destination(const std::uint32_t* from,
                                                       const Finisher& finisher, Int place) const {
    Sums half[Side][kReach][kPanelVectors], given[kReach], made[Side];
    const Int product = product_;
    for (int j = 0; j < kReach; ++j, from += product) {
      unroll<kPanelVectors>([&](auto v) CONVSERVE_LAMBDA {
        unroll<kReach>([&](auto i) CONVSERVE_LAMBDA {
          given[i] = load_as<Sums>(from + i * kReach * product + v * kLanes);
        });
        Transform<Side>::destination(given, made);
        unroll<Side>([&](auto i) CONVSERVE_LAMBDA { half[i][j][v] = made[i]; });
      });
    }
    for (int i = 0; i < Side; ++i) {
      Tile<Side> sums;
      finisher.start(sums);
      unroll<kPanelVectors>([&](auto v) CONVSERVE_LAMBDA {
        unroll<kReach>([&](auto j) CONVSERVE_LAMBDA { given[j] = half[i][j][v]; });
        Transform<Side>::destination(given, made);
        unroll<Side>([&](auto j)
                         CONVSERVE_LAMBDA { sums[j][v] += Transform<Side>::unscaled(made[j]); });
      });
      Int places[Side];
      unroll<Side>([&](auto j) CONVSERVE_LAMBDA { places[j] = place + results_.place(i, j); });
      finisher.finish(sums, places);
    }
  }

  const Layer& a_;
  const Geometry& g_;
  Results results_;
  Int stride_, point_, product_;
  Item *patch_, *points_;
  std::uint32_t* products_;
};

CONVSERVE_KERNEL("int8_winograd_2", Winograd<2>::run, scratch_of<Winograd<2>, Layer>);
CONVSERVE_KERNEL("int8_winograd_4", Winograd<4>::run, scratch_of<Winograd<4>, Layer>);

}  // namespace
}  // namespace convserve::CONVSERVE_ISA
