// Products of 16-bit items, which every processor has. Unlike vpmaddubsw they never saturate.
#pragma once

#include "int8/gemm.h"

namespace convserve::CONVSERVE_ISA {

struct Widened {
  using Item = std::int16_t;
  using Weight = std::int16_t;
  static constexpr bool kUnfolds = false;
  static constexpr int kStep = 4, kTurn = 4;
#if defined(CONVSERVE_LANE_FMA)
  static constexpr int kGroup = 1, kRows = 4, kRowStep = 2;
#elif defined(CONVSERVE_X86)
  static constexpr int kGroup = 2, kRows = kLanes == 8 ? 6 : 8, kRowStep = kLanes / 4;
#else
  static constexpr int kGroup = 2, kRows = 2, kRowStep = 2;
#endif

  template <int Rows>
  CONVSERVE_INLINE void multiply(Tile<Rows>& sums, const std::uint32_t* starts,
                                 const Item* const (&pixels)[Rows], const Runs& runs,
                                 const Weight* weights, Prefetcher& ahead) const {
    start_sums(sums, starts);
    for (Int run = 0; run < runs.count; ++run) {
      weights = add(sums, pixels, runs.offsets[run], runs.length, weights, ahead) + runs.gap;
    }
  }

  // Returns the weights that follow.
  template <int Rows>
  static CONVSERVE_INLINE const Weight* add(Tile<Rows>& sums, const Item* const (&pixels)[Rows],
                                            Int at, Int length, const Weight* weights,
                                            Prefetcher& ahead) {
    const Int end = at + length;
    do {
      step(sums, pixels, at, weights);
      ahead.advance();
      weights += kStep * kPanel;
      at += kStep;
      asm("" : "+r"(at));  // one index for all rows, not a pointer to advance for each
    } while (at != end);
    return weights;
  }

 private:
#if defined(CONVSERVE_LANE_FMA)
  template <int Rows>
  static CONVSERVE_INLINE void step(Tile<Rows>& sums, const Item* const (&pixels)[Rows], Int at,
                                    const Weight* weights) {
    int16x4_t x[Rows];
    unroll<Rows>([&](auto r) CONVSERVE_LAMBDA { x[r] = vld1_s16(pixels[r] + at); });
    unroll<2 * kStep>([&](auto i) CONVSERVE_LAMBDA {
      constexpr int lane = i / 2, v = i % 2 * 2;
      const int16x8_t w = vld1q_s16(weights + 8 * i);
      unroll<Rows>([&](auto r) CONVSERVE_LAMBDA {
        sums[r][v] = Sums(vmlal_lane_s16(int32x4_t(sums[r][v]), vget_low_s16(w), x[r], lane));
        sums[r][v + 1] = Sums(vmlal_high_lane_s16(int32x4_t(sums[r][v + 1]), w, x[r], lane));
      });
    });
  }
#else
  template <int Rows>
  static CONVSERVE_INLINE void step(Tile<Rows>& sums, const Item* const (&pixels)[Rows], Int at,
                                    const Weight* weights) {
    unroll<kStep / 2>([&](auto pair) CONVSERVE_LAMBDA {
      Shorts w[kPanelVectors];
      unroll<kPanelVectors>([&](auto v) CONVSERVE_LAMBDA {
        w[v] = load_as<Shorts>(weights + 2 * (pair * kPanel + v * kLanes));
      });
      unroll<Rows>([&](auto r) CONVSERVE_LAMBDA {
        auto x = Shorts(Sums{} + load_as<std::uint32_t>(pixels[r] + at + 2 * pair));
#if defined(CONVSERVE_X86)
        // AVX2's tile fills every register, and GCC would reorder the sums and spill them.
        Sums product;
        asm volatile(
            "vpmaddwd %4, %2, %3\n vpmaddwd %5, %2, %2\n vpaddd %3, %0, %0\n vpaddd %2, %1, %1"
            : "+v"(sums[r][0]), "+v"(sums[r][1]), "+&v"(x), "=&v"(product)
            : "v"(w[0]), "v"(w[1]));
#else
        unroll<kPanelVectors>([&](auto v)
                                  CONVSERVE_LAMBDA { sums[r][v] += pair_products(x, w[v]); });
#endif
      });
    });
  }
#endif
};

}  // namespace convserve::CONVSERVE_ISA
