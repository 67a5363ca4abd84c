// The matrix product in half arithmetic, for one panel of columns and one span of terms.
//
// A is read where it lies, through two tables of byte offsets: one for its rows, and one for the
// chunks of a row, which are four neighbouring terms (or three, for a picture's colours).
#pragma once

#include "common/fp16/epilogue.h"

namespace convserve::CONVSERVE_ISA {

inline constexpr int kHalfTileRows = 8, kHalfColumns = 2 * kHalfLanes, kChunk = 4;
inline constexpr int kNestedTileRows = 4;  // these have registers for a run and for its span

using Offset = std::int32_t;

// C = clip(A B + earlier + bias + residual). tiles.S knows where each field lies.
struct HalfProduct {
  const Half* a;  // a chunk of three is read as four
  const Offset* chunks;
  const Offset* chunks_end;  // which is also read, and must lead to readable terms
  const Half* b;             // [term][kHalfColumns]; two terms past the end are read
  Half* c;
  const Half* earlier = nullptr;  // laid out as C
  const Half* bias = nullptr;
  const Half* residual = nullptr;  // laid out as C
  HalfClip::Sides sides = HalfClip::kNone;
  float16_t low = 0, high = 0;
  std::int32_t run_chunks = 1 << 20;  // only nested tiles cut a span into runs
};

// The register tiles that cover `rows`, with the inner loop that suits this thread's core.
class HalfTiles {
 public:
  // Both tables must be readable up to a multiple of kHalfTileRows past `rows`.
  HalfTiles(const Offset* a_rows, const Offset* c_rows, Int rows, Int columns, Int chunk,
            Int height = kHalfTileRows);

  // Writes one vector of columns if that covers `columns`, else two.
  CONVSERVE_INLINE void multiply(const HalfProduct& product) const {
    for (const Part* it = parts_; it != end_; ++it) {
      it->tiles(&product, a_rows_ + it->first, c_rows_ + it->first, it->count);
    }
  }

  using Function = void (*)(const HalfProduct*, const Offset*, const Offset*, Int count);

 private:
  struct Part {
    Function tiles;
    Int first, count;
  };

  const Offset *a_rows_, *c_rows_;
  Part parts_[3], *end_ = parts_;
};

// From rows of kHalfColumns sums to floats, times `scale`. Columns go in whole vectors of halves.
void widen_sums(const Half* sums, Int rows, Int columns, float scale, Rows<float> to, bool adds);

inline Offset* take_offsets(Scratch& scratch, Int count) {
  return scratch.take<Offset>(count + kHalfTileRows);
}

// The offsets of `count` items that lie `step` halves apart. It may write three too many.
CONVSERVE_INLINE void write_offsets(Offset* to, Int count, Int first, Int step) {
  constexpr std::uint32_t kBytes = sizeof(Half);
  const std::uint32_t stride = step * kBytes;
  UnsignedVec next = UnsignedVec{0, 1, 2, 3} * stride + static_cast<std::uint32_t>(first * kBytes);
  for (Int i = 0; i < count; i += 4, next += 4 * stride) __builtin_memcpy(to + i, &next, 16);
}

}  // namespace convserve::CONVSERVE_ISA
