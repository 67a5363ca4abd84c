// AMX: tdpbusd multiplies 16 pixels by 16 channels, 64 deep, in tile registers.
//
// Registers 0 to 3 hold two by two blocks of sums, 4 and 5 pixels, and 6 and 7 weights.
#include "int8/gemm.h"

namespace convserve::CONVSERVE_ISA {
namespace {

constexpr int kTileRows = 16, kDepth = 64, kTileColumns = kPanel / 2;

struct alignas(64) Configuration {
  std::uint8_t palette = 1, unused[15] = {};
  std::uint16_t row_bytes[16] = {};
  std::uint8_t rows[16] = {};

  constexpr Configuration() {
    for (int i = 0; i < 8; ++i) {
      row_bytes[i] = i / 2 == 2 ? kDepth : 4 * kTileColumns;
      rows[i] = kTileRows;
    }
  }
};
constexpr Configuration kConfiguration;

#if defined(CONVSERVE_AVX512)
// In assembly, since GCC 12's intrinsics do not say what memory they read.
class Registers {
 public:
  Registers() { asm volatile("ldtilecfg %0" : : "m"(kConfiguration)); }
  ~Registers() { asm volatile("tilerelease"); }

  template <int N>
  CONVSERVE_INLINE void load(const void* p, Int stride) const {
    asm volatile("tileloadd (%0,%1,1), %%tmm%c2" : : "r"(p), "r"(stride), "i"(N) : "memory");
  }
  template <int N>
  CONVSERVE_INLINE void store(void* p, Int stride) const {
    asm volatile("tilestored %%tmm%c2, (%0,%1,1)" : : "r"(p), "r"(stride), "i"(N) : "memory");
  }
  template <int Sum, int X, int W>
  CONVSERVE_INLINE void dot() const {
    asm volatile("tdpbusd %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(Sum), "i"(X), "i"(W));
  }
};
#else
// The stand-in.
class Registers {
 public:
  Registers() {}

  template <int N>
  void load(const void* p, Int stride) const {
    for (int i = 0; i < kConfiguration.rows[N]; ++i) {
      __builtin_memcpy(tiles_[N][i], static_cast<const Code*>(p) + i * stride,
                       kConfiguration.row_bytes[N]);
    }
  }
  template <int N>
  void store(void* p, Int stride) const {
    for (int i = 0; i < kConfiguration.rows[N]; ++i) {
      __builtin_memcpy(static_cast<Code*>(p) + i * stride, tiles_[N][i],
                       kConfiguration.row_bytes[N]);
    }
  }
  template <int Sum, int X, int W>
  void dot() const {
    for (int i = 0; i < kConfiguration.rows[Sum]; ++i) {
      for (int at = 0; at < kConfiguration.row_bytes[Sum]; at += 4) {
        auto sum = load_as<std::uint32_t>(tiles_[Sum][i] + at);
        for (int k = 0; k < kConfiguration.row_bytes[X]; ++k) {
          sum += tiles_[X][i][k] * static_cast<std::int8_t>(tiles_[W][k / 4][at + k % 4]);
        }
        store_as(tiles_[Sum][i] + at, sum);
      }
    }
  }

 private:
  mutable Code tiles_[8][kTileRows][64];
};
#endif

struct Amx : Registers {
  using Item = Code;
  using Weight = std::int8_t;
  static constexpr bool kUnfolds = true;
  static constexpr int kGroup = 4, kStep = kDepth, kTurn = kDepth;
  static constexpr int kRows = 2 * kTileRows, kRowStep = kTileRows;

  template <int Rows>
  CONVSERVE_INLINE void multiply(Tile<Rows>& sums, const std::uint32_t* starts,
                                 const Item* const (&pixels)[Rows], const Runs& runs,
                                 const Weight* weights, Prefetcher& ahead) const {
    constexpr int blocks = Rows / kTileRows;
    unroll<2 * blocks>([&](auto i)
                           CONVSERVE_LAMBDA { load<i.value>(starts + i % 2 * kTileColumns, 0); });
    for (Int run = 0; run < runs.count; ++run) {
      const Int first = runs.offsets[run], end = first + runs.length;
      for (Int at = first; at < end; at += kDepth, weights += kDepth * kPanel) {
        unroll<2 * blocks>([&](auto i) CONVSERVE_LAMBDA {
          constexpr int block = i / 2, half = i % 2;
          if (half == 0) load<4 + block>(pixels[block * kTileRows] + at, runs.spacing);
          if (block == 0) load<6 + half>(weights + half * 4 * kTileColumns, 4 * kPanel);
          dot<i.value, 4 + block, 6 + half>();
        });
        for (Int line = 0; line < ahead.lines; ++line) ahead.advance();
      }
    }
    unroll<2 * blocks>([&](auto i) CONVSERVE_LAMBDA {
      store<i.value>(&sums[i / 2 * kTileRows][i % 2 * kPanelVectors / 2], 4 * kPanel);
    });
  }
};

CONVSERVE_INT8_GEMM("amx", Amx, Gemm<Amx>::run);

}  // namespace
}  // namespace convserve::CONVSERVE_ISA
