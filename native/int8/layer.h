// What the int8 convolutions share: their arguments, their tasks, and what becomes of their sums.
//
// A sum becomes a float, is multiplied, and is rounded to nearest even. No step is fused with
// another, so every instruction set gives the same bits.
#pragma once

#include "int8/staging.h"

namespace convserve::CONVSERVE_ISA {

// A task makes a box of one image's output, for some panels of one group.
struct Layer {
  View src, dst;  // dst is nhwc, of codes or of floats
  Geometry geometry;
  const void* weights;
  // For each output channel, with each group's padded to whole panels.
  const std::uint32_t* starts;  // of the sums
  const float *multipliers, *offsets;
  const std::uint32_t* weight_zeros;  // null unless the sums of the inputs must be taken off
  const Coding* coding;
  Int mapped;       // whether codes pass through the table
  Int plain;        // whether it writes codes, with no offsets and scaled sums that fit 32 bits
  Int biased;       // whether `starts` have kRounder's bits added, as a problem's small sums may
  Int skips_edges;  // whether to; `starts` are then followed by those of each Edge
  Int rows, columns, panels;
  CONVSERVE_FIELDS(src, dst, geometry, weights, starts, multipliers, offsets, weight_zeros, coding,
                   mapped, plain, biased, skips_edges, rows, columns, panels)

  Int group_panels() const { return ceil_div(geometry.out_channels, kPanel); }
};

struct Work {
  Int image, group;
  Box box;
  Int first_panel, panels;

  // Boxes change fastest, so that a thread's next task finds its weights in the cache.
  Work(const Layer& layer, Int index);
};

// Floats near this one are whole numbers, with the last bits counting from it.
inline constexpr float kRounder = 0x1.8p23f;

template <int Rows>
using Tile = Sums[Rows][kPanelVectors];

// Half a panel wide.
inline constexpr int kNarrowRows = 8;
using NarrowTile = Sums[kNarrowRows][kPanelVectors / 2];

// Finishes tiles of one panel. A place is a pixel's distance from the first, in items.
struct Finisher {
  void* to;
  const std::uint32_t* starts;
  const float* multipliers;  // null to store the sums as they are
  Shorts zero;
  bool biased = false;

  Finisher from_column(Int column) const {
    if (!multipliers)
      return {static_cast<std::uint32_t*>(to) + column, starts + column, nullptr, zero};
    return {static_cast<Code*>(to) + column, starts + column, multipliers + column, zero, biased};
  }

  template <int Rows>
  CONVSERVE_INLINE void start(Tile<Rows>& sums) const {
    unroll<Rows * kPanelVectors>([&](auto i) CONVSERVE_LAMBDA {
      constexpr int v = i % kPanelVectors;
      Sums& sum = sums[i / kPanelVectors][v];
#if defined(CONVSERVE_LANE_FMA)
      // A copy between registers would take a multiplier's turn, and paired loads stall an A55.
      asm volatile("ldr %q0, [%1, %2]" : "=w"(sum) : "r"(starts), "i"(16 * v));
#else
      sum = load_as<Sums>(starts + v * kLanes);
#endif
    });
  }

  // Last row first: a tile's spare rows repeat the last place, and may hold anything.
  template <int Rows, int Vectors, class Places>
  CONVSERVE_INLINE void finish(const Sums (&sums)[Rows][Vectors], const Places& places) const {
    if (__builtin_expect(!multipliers, false)) {
      auto* items = static_cast<std::uint32_t*>(to);
      return unroll<Rows * Vectors>([&](auto i) CONVSERVE_LAMBDA {
        constexpr int row = Rows - 1 - i / Vectors, v = i % Vectors;
        store_as(items + places[row] + v * kLanes, sums[row][v]);
      });
    }
#if defined(CONVSERVE_LANE_FMA)
    if (biased) return requantise<true>(sums, places);
#endif
    requantise<false>(sums, places);
  }

#if defined(CONVSERVE_LANE_FMA)
  // Arm's conversions run at a quarter of the rate of its adds, so adding kRounder does the
  // rounding, and taking it off turns a biased sum into a float. Each step is done for the whole
  // tile before the next, or an in-order core would wait for every result.
  template <bool Biased, int Rows, int Vectors, class Places>
  CONVSERVE_INLINE void requantise(const Sums (&sums)[Rows][Vectors], const Places& places) const {
    const Vec rounder = splat(kRounder);
    Vec v[Rows * Vectors];
    const auto step = [&]<int Count>(Constant<Count>, auto body) CONVSERVE_LAMBDA {
      unroll<Count>([&](auto i) CONVSERVE_LAMBDA { v[i] = in_turn(Vec(body(i))); });
    };
    constexpr Constant<Rows * Vectors> all;
    step(all, [&](int i) CONVSERVE_LAMBDA {
      const Sums sum = sums[i / Vectors][i % Vectors];
      return Biased ? Vec(sum) - rounder : to_floats(sum);
    });
    const float* const scales = multipliers;
    step(all, [&](int i) CONVSERVE_LAMBDA { return v[i] * load(scales + i % Vectors * kLanes); });
    step(all, [&](int i) CONVSERVE_LAMBDA { return v[i] + rounder; });
    constexpr Constant<Rows * Vectors / 2> pairs;
    const Shorts out_zero = zero;
    if constexpr (Biased) {  // the steps fit 16 bits
      step(pairs, [&](int i) CONVSERVE_LAMBDA {
        return vuzp1q_s16(int16x8_t(v[2 * i]), int16x8_t(v[2 * i + 1]));
      });
      step(pairs, [&](int i) CONVSERVE_LAMBDA { return Shorts(v[i]) + out_zero; });
    } else {  // the bits of larger floats keep their order, so they saturate rightly
      const int32x4_t origin = int32x4_t(rounder) - vmovl_s16(vget_low_s16(int16x8_t(out_zero)));
      step(all, [&](int i) CONVSERVE_LAMBDA { return vqsubq_s32(int32x4_t(v[i]), origin); });
      int16x4_t first[pairs];
      unroll<pairs>([&](int i) CONVSERVE_LAMBDA { first[i] = vqmovn_s32(int32x4_t(v[2 * i])); });
      step(pairs, [&](int i) CONVSERVE_LAMBDA {
        return vqmovn_high_s32(first[i], int32x4_t(v[2 * i + 1]));
      });
    }
    constexpr int kResults = Rows * Vectors / 4;
    uint8x8_t low[kResults];
    unroll<kResults>([&](auto i) CONVSERVE_LAMBDA { low[i] = vqmovun_s16(int16x8_t(v[2 * i])); });
    step(Constant<kResults>{},
         [&](int i) CONVSERVE_LAMBDA { return vqmovun_high_s16(low[i], int16x8_t(v[2 * i + 1])); });
    Code* const codes = static_cast<Code*>(to);
    Int at[Rows];
    unroll<Rows>([&](auto r) CONVSERVE_LAMBDA { at[r] = places[r]; });
    unroll<Rows>([&](auto i) CONVSERVE_LAMBDA {
      constexpr int r = Rows - 1 - i;
      if constexpr (Vectors == 4) {
        store_as(codes + at[r], v[r]);
      } else {
        store_as(codes + at[r], uint64x2_t(v[r / 2])[r % 2]);
      }
    });
  }
#else
  template <bool Biased, int Rows, class Places>
  CONVSERVE_INLINE void requantise(const Tile<Rows>& sums, const Places& places) const {
    Vec scale[kPanelVectors];
    unroll<kPanelVectors>([&](auto v)
                              CONVSERVE_LAMBDA { scale[v] = load(multipliers + v * kLanes); });
    constexpr int together = 4 / kPanelVectors;
    static_assert(Rows % together == 0);
    Code* const codes = static_cast<Code*>(to);
    const Shorts out_zero = zero;
    unroll<Rows / together>([&](auto i) CONVSERVE_LAMBDA {
      constexpr int row = Rows - (i + 1) * together;
      const auto whole = [&](int at) CONVSERVE_LAMBDA {
        const int v = at % kPanelVectors;
        return round_to_sums(to_floats(sums[row + at / kPanelVectors][v]) * scale[v]);
      };
      const Bytes bytes = narrow(whole(0), whole(1), whole(2), whole(3), out_zero);
      if constexpr (together == 2) {
        store_half<1>(codes + places[row + 1], bytes);
        return store_half<0>(codes + places[row], bytes);
      }
      store_as(codes + places[row], bytes);
    });
  }
#endif
};

// Where a task's tiles go: straight to the output if they can, and else through scratch.
class Results {
 public:
  // With `ragged`, tiles may reach past the image, up to the layer's full box.
  Results(const Layer& layer, Scratch& scratch, bool ragged = false);

  Int place(Int y, Int x) const { return y * row_ + x * pixel_; }

  // `panel` counts from the task's first.
  Finisher finisher(const Work& work, Int panel) const;

  // Takes each pixel's sum of inputs, in every lane.
  Finisher totals_finisher() const;

  void flush(const Work& work) const;

 private:
  Int first_output(const Work& work) const;
  void scale_row(const Work& work, const std::uint32_t* sums, Int output) const;

  const Layer& layer_;
  Int pixel_, row_;
  std::uint32_t* sums_ = nullptr;
  Code* codes_ = nullptr;
};

// For each pixel of a box, where its window starts and its place. A tile may reach past the last
// pixel, which is repeated.
struct PixelList {
  Int *sources, *places;

  PixelList(Int pixels, Scratch& scratch)
      : sources(scratch.take<Int>(pixels)), places(scratch.take<Int>(pixels)) {}

  void fill(const Box& box, Int down, Int across, const Results& results, int tile_rows) const;
  void repeat_last(Int count, int tile_rows) const;
};

// Calls body(Constant<rows>, first) for whole tiles, then for the smallest that holds the rest.
template <int Rows, int Step, class Body>
CONVSERVE_INLINE void in_tiles(Int count, Body&& body) {
  Int first = 0;
  for (; count - first > Rows - Step; first += Rows) body(Constant<Rows>{}, first);
  unroll<Rows / Step - 1>([&](auto i) CONVSERVE_LAMBDA {
    if (ceil_div(count - first, Step) == i + 1) body(Constant<(i + 1) * Step>{}, first);
  });
}

}  // namespace convserve::CONVSERVE_ISA
