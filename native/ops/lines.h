// The tasks of kernels that work along the middle axis of float [outer][length][inner].
#pragma once

#include "common/kernel.h"

namespace convserve::CONVSERVE_ISA {

// Plain sums take this many vectors, and then join a sum of such sums.
inline constexpr Int kSumBlock = 256;

// A task is a run of lines. Where inner > 1, a line is a vector of neighbouring ones.
struct Lines {
  const float* src;
  float* dst;
  Int length, inner, count, per_task;
  CONVSERVE_FIELDS(src, dst, length, inner, count, per_task)

  // Calls row(from, to) if inner is 1, else columns(from, to) or columns(from, to, lanes).
  template <class Row, class Columns>
  CONVSERVE_INLINE void each(Int task, Row row, Columns columns) const {
    const Int vectors = ceil_div(inner, kLanes), end = min((task + 1) * per_task, count);
    for (Int line = task * per_task; inner == 1 && line < end; ++line) {
      row(src + line * length, dst + line * length);
    }
    for (Int line = task * per_task; inner > 1 && line < end; ++line) {
      const Int column = line % vectors * kLanes, at = line / vectors * length * inner + column;
      inner - column >= kLanes ? columns(src + at, dst + at)
                               : columns(src + at, dst + at, lanes_of(inner - column));
    }
  }
};

// The sum of term(0) to term(count - 1).
template <class Term>
CONVSERVE_INLINE Vec sum_of(Int count, Term term) {
  Vec total = zero();
  for (Int i = 0; i < count;) {
    Vec even = zero(), odd = zero();
    const Int end = min(count, i + kSumBlock);
    for (; i + 1 < end; i += 2) even += term(i), odd += term(i + 1);
    if (i < end) even += term(i++);
    total += even + odd;
  }
  return total;
}

}  // namespace convserve::CONVSERVE_ISA
