#include "gemm/fp16/multiply.h"

#include <cstddef>

#include "runtime/core.h"

namespace convserve::CONVSERVE_ISA {

// From tiles.S: [for a Cortex-A55][terms in a chunk - 3][vectors - 1][rows - 1]
extern "C" const HalfTiles::Function convserve_half_tiles[2][2][2][kHalfTileRows];
static_assert(offsetof(HalfProduct, c) == 32 && offsetof(HalfProduct, high) == 74);

HalfTiles::HalfTiles(const Offset* a_rows, const Offset* c_rows, Int rows, Int columns, Int chunk)
    : a_rows_(a_rows), c_rows_(c_rows) {
  CONVSERVE_EXPECT(rows > 0 && columns > 0 && (chunk == 3 || chunk == kChunk));
  const auto& heights =
      convserve_half_tiles[this_core() == Core::cortex_a55][chunk - 3][columns > kHalfLanes];
  Int first = 0;
  const auto add = [&](Int height, Int count) {
    if (height && count) *end_++ = {heights[height - 1], first, count};
    first += height * count;
  };
  // A last tile of under four rows would wait on FMA latency, so it shares with the one before.
  const Int rest = rows % kHalfTileRows;
  const bool shares = rows > kHalfTileRows && rest && rest < 4;
  add(kHalfTileRows, rows / kHalfTileRows - shares);
  if (shares) add((kHalfTileRows + rest + 1) / 2, 1);
  add(rows - first, 1);
}

CONVSERVE_FIGURES("half_tile", kHalfTileRows, kHalfColumns, kChunk);

}  // namespace convserve::CONVSERVE_ISA
