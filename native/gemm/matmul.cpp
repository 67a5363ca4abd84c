// The product of two computed batches of matrices.
#include "gemm/matrices.h"

namespace convserve::CONVSERVE_ISA {
namespace {

struct Buffers {
  Buffers(const MatMulArguments& a, Scratch& scratch)
      : step(depth_block(a.products.depth, a.deepest_block)),
        row_stride(a.products.a.has_float_rows() ? 0 : odd_lines(step)) {
    const auto largest = a.products.part(0, kPanel);
    sum_stride = odd_lines(round_up(largest.columns, kPanel));
    rows = scratch.take<float>(largest.rows * row_stride);
    panel = scratch.take<float>(step * kPanel);
    sums = scratch.take<float>(largest.rows * sum_stride);
  }

  Int step, row_stride, sum_stride;
  float *rows, *panel, *sums;
};

void matmul(const MatMulArguments& arguments, Task task) {
  Scratch scratch(task);
  const Buffers b(arguments, scratch);
  const auto& a = arguments.products;
  const auto [matrix, top, rows, first, columns] = a.part(task.index, kPanel);
  const Int left = a.a.offset(matrix), right = a.b.offset(matrix);
  for (Int k = 0; k < a.depth; k += b.step) {
    const Span depth{k, min(b.step, a.depth - k)};
    Product p{b.rows, b.row_stride, b.panel, kPanel, b.sums, b.sum_stride, depth.count, k > 0};
    if (b.row_stride) {
      a.a.read(left, {top, rows}, depth, b.rows, b.row_stride);
    } else {
      p.a = a.a.floats(left, top, k);
      p.a_stride = a.a.row;
    }
    for (Int column = 0; column < columns; column += kPanel) {
      a.b.read(right, depth, {first + column, min(kPanel, columns - column)}, b.panel, kPanel);
      multiply(shifted(p, column), rows, columns - column);
    }
  }
  if (arguments.scale != 1)
    scale_rows({b.sums, b.sum_stride}, rows, columns, static_cast<float>(arguments.scale));
  a.c.write(a.c.offset(matrix), {top, rows}, {first, columns}, b.sums, b.sum_stride);
}

CONVSERVE_KERNEL("matmul", matmul, scratch_of<Buffers, MatMulArguments>);

}  // namespace
}  // namespace convserve::CONVSERVE_ISA
