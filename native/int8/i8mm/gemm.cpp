// smmla: two pixels by two channels, eight deep.
#include "int8/matmul.h"

namespace convserve::CONVSERVE_ISA {
namespace {

struct I8mm {
  using Item = std::int8_t;
  using Weight = std::int8_t;
  static constexpr bool kUnfolds = false;
  static constexpr int kGroup = 8, kStep = 8, kTurn = 8, kRows = 6, kRowStep = 2;

  template <int Rows>
  CONVSERVE_INLINE void multiply(Tile<Rows>& sums, const std::uint32_t* starts,
                                 const Item* const (&pixels)[Rows], const Runs& runs,
                                 const Weight* weights, Prefetcher& ahead) const {
    // Each holds two channels of one pixel, then the same two of the next.
    int32x4_t blocks[Rows / 2][kPanel / 2];
    unroll<Rows * kPanel / 4>([&](auto i) CONVSERVE_LAMBDA {
      constexpr int pair = i % (kPanel / 2);
      blocks[i / (kPanel / 2)][pair] =
          int32x4_t(vdupq_n_u64(load_as<std::uint64_t>(starts + 2 * pair)));
    });
    for (Int run = 0; run < runs.count; ++run, weights += runs.gap) {
      Int at = runs.offsets[run];
      const Int end = at + runs.length;
      do {
        int8x16_t x[Rows / 2];
        unroll<Rows / 2>([&](auto r) CONVSERVE_LAMBDA {
          x[r] = vcombine_s8(vld1_s8(pixels[2 * r] + at), vld1_s8(pixels[2 * r + 1] + at));
        });
        unroll<kPanel / 2>([&](auto pair) CONVSERVE_LAMBDA {
          const int8x16_t w = vld1q_s8(weights + 16 * pair);
          unroll<Rows / 2>([&](auto r) CONVSERVE_LAMBDA {
            blocks[r][pair] = vmmlaq_s32(blocks[r][pair], x[r], w);
          });
        });
        ahead.advance();
        weights += kStep * kPanel;
        at += kStep;
        asm("" : "+r"(at));  // one index for all rows, not a pointer to advance for each
      } while (at != end);
    }
    unroll<Rows / 2 * kPanelVectors>([&](auto i) CONVSERVE_LAMBDA {
      constexpr int r = i / kPanelVectors, v = i % kPanelVectors;
      const auto low = uint64x2_t(blocks[r][2 * v]), high = uint64x2_t(blocks[r][2 * v + 1]);
      sums[2 * r][v] = Sums(vzip1q_u64(low, high));
      sums[2 * r + 1][v] = Sums(vzip2q_u64(low, high));
    });
  }
};

CONVSERVE_INT8_MATMUL("i8mm", I8mm);
CONVSERVE_INT8_GEMM("i8mm", I8mm, Gemm<I8mm>::run);

}  // namespace
}  // namespace convserve::CONVSERVE_ISA
