// sdot: four products of signed bytes, added to each lane.
#include "int8/dot_depthwise.h"
#include "int8/matmul.h"
#include "runtime/core.h"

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

  // Adds `Words` words of each pixel, from `at` on.
  template <int Words, int Rows>
  static CONVSERVE_INLINE void add(Tile<Rows>& sums, const Item* const (&pixels)[Rows], Int& at,
                                   const Weight*& weights) {
    int8x16_t x[Rows];
    unroll<Rows>([&](auto r) CONVSERVE_LAMBDA { x[r] = vld1q_s8(pixels[r] + at); });
    unroll<Words * kPanelVectors>([&](auto i) CONVSERVE_LAMBDA {
      constexpr int word = i / kPanelVectors, v = i % kPanelVectors;
      const int8x16_t w = vld1q_s8(weights + 16 * i);
      unroll<Rows>([&](auto r) CONVSERVE_LAMBDA {
        sums[r][v] = Sums(vdotq_laneq_s32(int32x4_t(sums[r][v]), w, x[r], word));
      });
    });
    weights += 4 * Words * kPanel;
    at += 4 * Words;
    asm("" : "+r"(at));  // one index for all rows, not a pointer to advance for each
  }

  template <int Rows>
  CONVSERVE_INLINE void multiply(Tile<Rows>& sums, const std::uint32_t* starts,
                                 const Item* const (&pixels)[Rows], const Runs& runs,
                                 const Weight* weights, Prefetcher& ahead) const {
    const auto each_run = [&](auto has_turns) CONVSERVE_LAMBDA {
      start_sums(sums, starts);
      const Int* offset = runs.offsets;
      do {
        Int at = *offset;
        const Int end = at + runs.length;
        if constexpr (has_turns) {
          do {
            add<4>(sums, pixels, at, weights);
            ahead.advance();
          } while (at <= end - kTurn);
        }
        while (at != end) add<1>(sums, pixels, at, weights);
        weights += runs.gap;
      } while (++offset != runs.offsets + runs.count);
    };
    runs.length >= kTurn ? each_run(std::true_type{}) : each_run(std::false_type{});
  }
};

struct SdotInOrder : Sdot {
  // By narrow_tile.S.
  CONVSERVE_INLINE void multiply_narrow(NarrowTile& sums, const std::uint32_t* starts,
                                        const Item* origin, const Int* sources, const Runs& runs,
                                        const Weight* weights, Prefetcher& ahead) const {
    static_assert(__builtin_offsetof(Runs, gap) == 24);
#define IN(name, value) register auto name asm(#name) = value
    IN(x0, starts);
    IN(x1, sources);
    IN(x2, &runs);
    IN(x3, weights);
    IN(x12, origin);
    IN(x13, ahead.address);
    IN(x14, ahead.step);
#define EACH_ROW(row)                                                                  \
  row(0, v16, v17) row(1, v18, v19) row(2, v20, v21) row(3, v22, v23) row(4, v24, v25) \
      row(5, v26, v27) row(6, v28, v29) row(7, v30, v31)
#define DECLARE(row, left, right) register Sums left asm(#left), right asm(#right);
#define OUTPUT(row, left, right) "=w"(left), "=w"(right),
#define TAKE(row, left, right) sums[row][0] = left, sums[row][1] = right;
    EACH_ROW(DECLARE)
    asm volatile("bl convserve_sdot_narrow_tile"
                 : EACH_ROW(OUTPUT) "+r"(x0), "+r"(x1), "+r"(x3), "+r"(x13)
                 : "r"(x2), "r"(x12), "r"(x14)
                 : "x4", "x5", "x6", "x7", "x8", "x9", "x10", "x11", "x15", "x16", "x17", "x19",
                   "x20", "x21", "x22", "x23", "x24", "x25", "x26", "x30", "v0", "v1", "v2", "v3",
                   "v4", "v5", "v6", "v7", "v8", "v9", "v10", "v11", "cc", "memory");
    EACH_ROW(TAKE)
    ahead.address = x13;
  }
};

void gemm(const Layer& layer, Task task) {
  (this_core() == Core::cortex_a55 ? Gemm<SdotInOrder>::run : Gemm<Sdot>::run)(layer, task);
}

using Depthwise = DotDepthwise<Sdot>;

CONVSERVE_INT8_MATMUL("sdot", Sdot);
CONVSERVE_INT8_GEMM("sdot", Sdot, gemm);
CONVSERVE_KERNEL("int8_depthwise_sdot", Depthwise::run, scratch_of<Depthwise, Layer>);

}  // namespace
}  // namespace convserve::CONVSERVE_ISA
