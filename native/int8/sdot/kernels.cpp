// sdot: four products of signed bytes, added to each lane.
#include "int8/dot_depthwise.h"
#include "int8/gemm.h"

namespace convserve::CONVSERVE_ISA {
namespace {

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
      while (at + 16 <= end) {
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

CONVSERVE_INT8_GEMM("sdot", Sdot);
CONVSERVE_KERNEL("int8_depthwise_sdot", DotDepthwise<Sdot>::run,
                 scratch_of<DotDepthwise<Sdot>, Layer>);

}  // namespace
}  // namespace convserve::CONVSERVE_ISA
