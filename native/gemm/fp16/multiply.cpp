#include "gemm/fp16/multiply.h"

#include <cstddef>

#include "runtime/core.h"

namespace convserve::CONVSERVE_ISA {

// From tiles.S: [for a Cortex-A55][terms in a chunk - 3][vectors - 1][rows - 1]
extern "C" const HalfTiles::Function convserve_half_tiles[2][2][2][kHalfTileRows];
static_assert(offsetof(HalfProduct, c) == 32 && offsetof(HalfProduct, run_chunks) == 76);

HalfTiles::HalfTiles(const Offset* a_rows, const Offset* c_rows, Int rows, Int columns, Int chunk,
                     Int height)
    : a_rows_(a_rows), c_rows_(c_rows) {
  CONVSERVE_EXPECT(rows > 0 && columns > 0 && (chunk == 3 || chunk == kChunk));
  const auto& heights =
      convserve_half_tiles[this_core() == Core::cortex_a55][chunk - 3][columns > kHalfLanes];
  Int first = 0;
  const auto add = [&](Int each, Int count) {
    if (each && count) *end_++ = {heights[each - 1], first, count};
    first += each * count;
  };
  // A last tile of under four rows would wait on FMA latency, so it shares with the one before.
  const Int rest = rows % height;
  const bool shares = rows > height && rest && rest < 4;
  add(height, rows / height - shares);
  if (shares) add((height + rest + 1) / 2, 1);
  add(rows - first, 1);
}

void widen_sums(const Half* sums, Int rows, Int columns, float scale, Rows<float> to, bool adds) {
  const auto widen = [&](auto vectors, auto combine) CONVSERVE_LAMBDA {
    for (; rows; --rows, sums += kHalfColumns) {
      Vec wide[2 * vectors];
      unroll<vectors>([&](int v) CONVSERVE_LAMBDA {
        const HalfVec sum = load_halves(sums + v * kHalfLanes);
        wide[2 * v] = combine(widen_low(sum), to.items + v * kHalfLanes);
        wide[2 * v + 1] = combine(widen_high(sum), to.items + v * kHalfLanes + kLanes);
      });
      unroll<2 * vectors - 1>([&](int v) CONVSERVE_LAMBDA { store_and_step(to.items, wide[v]); });
      store_and_step(to.items, wide[2 * vectors - 1], to.stride - (2 * vectors - 1) * kLanes);
    }
  };
  const auto with = [&](auto combine) CONVSERVE_LAMBDA {
    columns > kHalfLanes ? widen(Constant<2>{}, combine) : widen(Constant<1>{}, combine);
  };
  if (adds) {
    with([&](Vec v, const float* total)
             CONVSERVE_LAMBDA { return mul_add(v, splat(scale), load(total)); });
  } else if (scale != 1) {
    with([&](Vec v, const float*) CONVSERVE_LAMBDA { return v * scale; });
  } else {
    with([](Vec v, const float*) CONVSERVE_LAMBDA { return v; });
  }
}

CONVSERVE_FIGURES("half_tile", kHalfTileRows, kHalfColumns, kChunk);

}  // namespace convserve::CONVSERVE_ISA
