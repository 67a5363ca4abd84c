#include "gemm/in_order/multiply.h"

#include <chrono>
#include <cstddef>
#include <cstdlib>
#include <string_view>

namespace convserve::CONVSERVE_ISA {

// tiles.S knows where each field lies. Strides count bytes.
struct InOrderProduct {
  const float* a;
  float* c;
  Int tiles;
  const float *b, *bias;
  Int a_stride, depth, c_stride;
  const float *earlier = nullptr, *residual = nullptr;  // each laid out as C
  Int clips = 0;
  float low = 0, high = 0;
};
static_assert(kPanel == 16 && offsetof(InOrderProduct, low) == 88);

using InOrderTiles = void(const InOrderProduct*);
extern "C" InOrderTiles convserve_float_tiles_a55, convserve_float_tiles_a53_rhythm,
    convserve_float_tiles_a53_bursts;

namespace {

constexpr Int kRows = 4, kRound = 8, kBytes = sizeof(float);

// The A53's published issue rules favour one loop by half, and LLVM's model of it the other by
// more. So the processor is asked, once: the rhythm must prove itself on a product in L1.
InOrderTiles* better_a53_tiles() {
  InOrderTiles* const loops[] = {convserve_float_tiles_a53_bursts,
                                 convserve_float_tiles_a53_rhythm};
  if (const char* chosen = std::getenv("CONVSERVE_A53_LOOP")) {
    return loops[std::string_view(chosen) == "rhythm"];
  }
  constexpr Int kDepth = 128, kTiles = 8, kTrials = 12;
  const float zeros[kDepth * kPanel] = {};
  float sums[kPanel];
  const InOrderProduct trial{zeros, sums, kTiles, zeros, kNoBias, 0, kDepth, 0};
  using Clock = std::chrono::steady_clock;
  Clock::duration least[] = {Clock::duration::max(), Clock::duration::max()};
  for (Int i = 0; i < 2 * kTrials; ++i) {
    const auto start = Clock::now();
    loops[i % 2](&trial);
    if (const auto took = Clock::now() - start; took < least[i % 2]) least[i % 2] = took;
  }
  return loops[10 * least[1] < 9 * least[0]];
}

}  // namespace

Int multiply_whole_tiles(const Product& p, Int rows, Core core) {
  if (rows < kRows || p.depth < kRound || p.b_stride != kPanel || p.row_bias) return 0;
  const InOrderProduct product{p.a,
                               p.c,
                               rows / kRows,
                               p.b,
                               p.column_bias ? p.column_bias : kNoBias,
                               p.a_stride * kBytes,
                               p.depth,
                               p.c_stride * kBytes,
                               p.accumulate ? p.c : nullptr,
                               p.residual,
                               p.clip,
                               p.low,
                               p.high};
  if (core == Core::cortex_a55) {
    convserve_float_tiles_a55(&product);
  } else {
    static InOrderTiles* const tiles = better_a53_tiles();
    tiles(&product);
  }
  const Int done = product.tiles * kRows;
  if (p.mapped) p.mapped->map(p.c, p.c_stride, done, kPanel);
  return done;
}

}  // namespace convserve::CONVSERVE_ISA
