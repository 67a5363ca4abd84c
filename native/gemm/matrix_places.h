// Where a batch of matrices of any type and strides lies, as ir/problems/matmul.py finds it.
#pragma once

#include "common/tensor.h"

namespace convserve::CONVSERVE_ISA {

struct MatrixPlaces {
  void* data;
  Dtype dtype;
  Int first, row, column;
  Int loops, lengths[8], strides[8];  // over the batch, the innermost first
  CONVSERVE_FIELDS(data, dtype, first, row, column, loops, lengths, strides)

  Int offset(Int matrix) const {
    Int at = first;
    for (Int i = 0; i < loops; matrix /= lengths[i++]) at += matrix % lengths[i] * strides[i];
    return at;
  }
};

// c = a b. A task is (matrix, block of rows, chunk of panels).
template <class Matrices>
struct MatrixProducts {
  Matrices a, b, c;
  Int rows, depth, columns;
  Int blocks, chunks;
  CONVSERVE_FIELDS(a, b, c, rows, depth, columns, blocks, chunks)

  struct Part {
    Int matrix, top, rows, left, columns;
  };

  // The first task's is the largest.
  Part part(Int task, Int panel) const {
    const Int height = ceil_div(rows, blocks), top = task / chunks % blocks * height;
    const Int width = ceil_div(ceil_div(columns, panel), chunks) * panel,
              left = task % chunks * width;
    return {task / (blocks * chunks), top, min(height, rows - top), left,
            min(width, columns - left)};
  }
};

}  // namespace convserve::CONVSERVE_ISA
