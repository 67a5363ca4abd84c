// sdot: four products of signed bytes, added to each lane.
#include "int8/dot_depthwise.h"
#include "int8/gemm.h"
#include "runtime/core.h"

namespace convserve::CONVSERVE_ISA {
namespace {

template <bool InOrder>
struct Sdot {
  using Item = std::int8_t;
  using Weight = std::int8_t;
  static constexpr bool kUnfolds = false;
  static constexpr int kGroup = 4, kStep = 4, kTurn = 16, kRows = 4, kRowStep = 2;

  static CONVSERVE_INLINE Sums dot(Sums sum, Sums x, Sums w) {
    return Sums(vdotq_s32(int32x4_t(sum), int8x16_t(x), int8x16_t(w)));
  }

  // Adds the first `Words` words of each of `x`.
  template <int Words, int Rows>
  static CONVSERVE_INLINE void add(Tile<Rows>& sums, const int8x16_t (&x)[Rows],
                                   const Weight*& weights) {
    unroll<Words * kPanelVectors>([&](auto i) CONVSERVE_LAMBDA {
      constexpr int word = i / kPanelVectors, v = i % kPanelVectors;
      const int8x16_t w = vld1q_s8(weights + 16 * i);
      unroll<Rows>([&](auto r) CONVSERVE_LAMBDA {
        sums[r][v] = Sums(vdotq_laneq_s32(int32x4_t(sums[r][v]), w, x[r], word));
      });
    });
    weights += 4 * Words * kPanel;
  }

  // The Cortex-A55's loop, 16 deep a turn. A load of 128 bits would hold up its multiplier, so
  // weights come as two halves and are joined, and each of those three pairs with an sdot.
  // It reads 48 bytes of weights and 8 of each pixel too many.
  static CONVSERVE_INLINE void add_in_order(Tile<kRows>& sums, const Item* const (&pixels)[kRows],
                                            Int& at, Int end, const Weight*& weights,
                                            Prefetcher& ahead) {
    int8x16_t w[4] = {vld1q_s8(weights), vld1q_s8(weights + 16), vld1q_s8(weights + 32)};
    std::uint64_t high[2] = {load_as<std::uint64_t>(weights + 24),
                             load_as<std::uint64_t>(weights + 40)};
    int8x8_t x[2][kRows];
    unroll<kRows>([&](auto r) CONVSERVE_LAMBDA { x[0][r] = vld1_s8(pixels[r] + at); });
    const Weight *lows = weights + 48, *highs = weights + 56;
    Int offsets[8];
    unroll<8>([&](auto i) CONVSERVE_LAMBDA { asm("" : "=r"(offsets[i]) : "0"(Int{16 * i})); });
    do {
      unroll<16>([&](auto i) CONVSERVE_LAMBDA {
        constexpr int half = i / 8, turn = i % 8;
        const auto multiply = [&](int r) CONVSERVE_LAMBDA {
          asm volatile("sdot %0.4s, %1.16b, %2.4b[%3]"
                       : "+w"(sums[r][i % 4])
                       : "w"(w[i % 4]), "w"(x[half][r]), "i"(turn / 4));
        };
        multiply(0);
        asm volatile("ins %0.d[1], %1" : "+w"(w[(i + 1) % 4]) : "r"(high[i % 2]));
        multiply(1);
        asm volatile("ldr %0, [%1, %2]" : "=r"(high[i % 2]) : "r"(highs), "r"(offsets[turn]));
        multiply(2);
        asm volatile("ldr %d0, [%1, %2]" : "=w"(w[(i + 3) % 4]) : "r"(lows), "r"(offsets[turn]));
        multiply(3);
        if constexpr (turn >= 1 && turn <= kRows) {
          asm volatile("ldr %d0, [%1, %2]"
                       : "=w"(x[1 - half][turn - 1])
                       : "r"(pixels[turn - 1]), "r"(at));
        } else if constexpr (turn == 7) {
          asm volatile("add %0, %0, 128\n add %1, %1, 128" : "+r"(lows), "+r"(highs));
        } else if constexpr (turn == 0) {
          asm volatile("add %0, %0, 8" : "+r"(at));
        } else if constexpr (i == 6) {
          asm volatile("prfm pldl2keep, [%0]\n add %0, %0, %1"
                       : "+r"(ahead.address)
                       : "r"(ahead.step));
        }
      });
    } while (at + 16 <= end);
    weights = lows - 48;
  }

  template <int Rows>
  CONVSERVE_INLINE void multiply(Tile<Rows>& sums, const std::uint32_t* starts,
                                 const Item* const (&pixels)[Rows], const Runs& runs,
                                 const Weight* weights, Prefetcher& ahead) const {
    start_sums(sums, starts);
    for (Int run = 0; run < runs.count; ++run) {
      Int at = runs.offsets[run];
      const Int end = at + runs.length;
      int8x16_t x[Rows];
      const auto load_pixels = [&]() CONVSERVE_LAMBDA {
        unroll<Rows>([&](auto r) CONVSERVE_LAMBDA { x[r] = vld1q_s8(pixels[r] + at); });
      };
      if constexpr (InOrder && Rows == kRows) {
        if (at + 16 <= end) add_in_order(sums, pixels, at, end, weights, ahead);
      }
      while (!(InOrder && Rows == kRows) && at + 16 <= end) {
        load_pixels();
        add<4>(sums, x, weights);
        ahead.advance();
        at += 16;
        asm("" : "+r"(at));  // one index for all rows, not a pointer to advance for each
      }
      for (; at != end; at += 4) {
        load_pixels();
        add<1>(sums, x, weights);
      }
    }
  }
};

void gemm(const Layer& layer, Task task) {
  (this_core() == Core::cortex_a55 ? Gemm<Sdot<true>>::run : Gemm<Sdot<false>>::run)(layer, task);
}

using Depthwise = DotDepthwise<Sdot<false>>;

CONVSERVE_INT8_GEMM("sdot", Sdot<false>, gemm);
CONVSERVE_KERNEL("int8_depthwise_sdot", Depthwise::run, scratch_of<Depthwise, Layer>);

}  // namespace
}  // namespace convserve::CONVSERVE_ISA
