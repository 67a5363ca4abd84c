// Copies rectangles of codes, through a table or not.
#pragma once

#include "common/function.h"
#include "common/tensor.h"
#include "int8/vectors.h"

namespace convserve::CONVSERVE_ISA {

// A problem's zero points and factors, and the table that its results pass through.
// engine/cpu/int8/coding.py packs it.
struct Coding {
  std::int32_t zeros[2], out_zero;
  float factors[2];
  Code table[256];
};

// `steps` counts from the result's zero point.
CONVSERVE_INLINE void store_steps(Code* to, Vec steps, const Coding& coding, int lanes) {
  const Vec whole = round_small(clamp(steps, splat(-256), splat(256)));
  store_rounded(to, whole + splat(static_cast<float>(coding.out_zero)), lanes);
}

// Touches no byte outside the rectangles, which do not overlap. `table` may be null.
void move_rows(Rows<const Code> from, Rows<Code> to, Int rows, Int width, const Code* table);

// Calls body(Constant<size>, at) for pieces that cover `count` items and no others. The pieces have
// the largest size that fits, up to `Most`, so the last may overlap the one before.
template <int Most, class Body>
CONVSERVE_INLINE void in_pieces(Int count, Body&& body) {
  if (Most == 1 || count >= Most) {
    for (Int at = 0; at < count - Most; at += Most) body(Constant<Most>{}, at);
    body(Constant<Most>{}, count - Most);
  } else if constexpr (Most > 1) {
    in_pieces<(Most > 4 ? Most / 2 : 1)>(count, body);
  }
}

// `count` is at least 1.
CONVSERVE_INLINE void copy_codes(const Code* from, Code* to, Int count) {
  in_pieces<kBytes>(count, [&](auto size, Int at) CONVSERVE_LAMBDA {
    using Piece = typename VectorOf<Code, size.value>::Type;
    store_as(to + at, load_as<Piece>(from + at));
    asm("");  // or the loop becomes a call of memcpy, which is slow for a vector or two
  });
}

}  // namespace convserve::CONVSERVE_ISA
