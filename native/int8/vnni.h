// vpdpbusd: four products of unsigned and signed bytes, added to each lane with no saturation.
// avx_vnni/ and avx512_vnni/ build it at each width.
#pragma once

#include "int8/dot_depthwise.h"
#include "int8/matmul.h"

namespace convserve::CONVSERVE_ISA {
namespace {

struct Vnni {
  using Item = Code;
  using Weight = std::int8_t;
  static constexpr bool kUnfolds = false;
  static constexpr int kGroup = 4, kStep = 4, kTurn = 4;
  static constexpr int kRows = kLanes == 16 ? 8 : 6, kRowStep = kLanes == 16 ? 4 : 2;

  // In assembly, since GCC 12 copies each sum to another register and back around the intrinsic.
  static CONVSERVE_INLINE Sums dot(Sums sum, Sums x, Sums w) {
#if defined(CONVSERVE_AVX512)
    asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(x), "v"(w));
#elif defined(CONVSERVE_AVX2)
    asm volatile("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(x), "x"(w));
#else  // the stand-in
    for (int shift = 0; shift < 32; shift += 8) {
      sum += (x >> shift & 255) * Sums(IntVec(w << (24 - shift)) >> 24);
    }
#endif
    return sum;
  }

  template <int Rows>
  CONVSERVE_INLINE void multiply(Tile<Rows>& sums, const std::uint32_t* starts,
                                 const Item* const (&pixels)[Rows], const Runs& runs,
                                 const Weight* weights, Prefetcher& ahead) const {
    start_sums(sums, starts);
    for (Int run = 0; run < runs.count; ++run, weights += runs.gap) {
      Int at = runs.offsets[run];
      const Int end = at + runs.length;
      do {
        Sums w[kPanelVectors];
        unroll<kPanelVectors>([&](auto v)
                                  CONVSERVE_LAMBDA { w[v] = load_as<Sums>(weights + v * kBytes); });
        unroll<Rows>([&](auto r) CONVSERVE_LAMBDA {
          const Sums x = Sums{} + load_as<std::uint32_t>(pixels[r] + at);
          unroll<kPanelVectors>([&](auto v)
                                    CONVSERVE_LAMBDA { sums[r][v] = dot(sums[r][v], x, w[v]); });
        });
        ahead.advance();
        weights += kStep * kPanel;
        at += kStep;
        asm("" : "+r"(at));  // one index for all rows, not a pointer to advance for each
      } while (at != end);
    }
  }
};

CONVSERVE_INT8_MATMUL("vnni", Vnni);
CONVSERVE_INT8_GEMM("vnni", Vnni, Gemm<Vnni>::run);
CONVSERVE_KERNEL("int8_depthwise_vnni", DotDepthwise<Vnni>::run,
                 scratch_of<DotDepthwise<Vnni>, Layer>);

}  // namespace
}  // namespace convserve::CONVSERVE_ISA
