// Nested loops over strided memory; engine/backend/strided.py works them out.
#pragma once

#include "common/tensor.h"

namespace convserve::CONVSERVE_ISA {

inline constexpr int kLoops = 8;

struct Walk {
  void* data;
  Dtype dtype;
  Int first, strides[kLoops];
  CONVSERVE_FIELDS(data, dtype, first, strides)

  CONVSERVE_INLINE Int offset(const Int (&index)[kLoops]) const {
    Int at = first;
    unroll<kLoops>([&](auto axis) CONVSERVE_LAMBDA { at += index[axis] * strides[axis]; });
    return at;
  }
};

// The work is cut into pieces of at most `piece` steps of each loop, and a task is a run of them.
struct Loops {
  Int lengths[kLoops], piece[kLoops], pieces_per_task;
  CONVSERVE_FIELDS(lengths, piece, pieces_per_task)

  // Calls body(index) with the start of each of the task's pieces.
  template <class Body>
  CONVSERVE_INLINE void for_each_piece(Int task, Body&& body) const {
    Int index[kLoops], rest = task * pieces_per_task;
    for (int axis = kLoops - 1; axis >= 0; --axis) {
      index[axis] = 0;
      if (!rest) continue;
      const Int count = ceil_div(lengths[axis], piece[axis]);
      index[axis] = rest % count * piece[axis];
      rest /= count;
    }
    for (Int done = 0; done < pieces_per_task; ++done) {
      body(index);
      for (int axis = kLoops - 1; (index[axis] += piece[axis]) >= lengths[axis]; --axis) {
        if (axis == 0) return;
        index[axis] = 0;
      }
    }
  }

  CONVSERVE_INLINE Int extent(const Int (&index)[kLoops], int axis) const {
    return min(piece[axis], lengths[axis] - index[axis]);
  }
};

}  // namespace convserve::CONVSERVE_ISA
