// The product of two computed batches of matrices.
//
// task  (matrix, block of rows, chunk of panels)
#include "gemm/matrices.h"

namespace convserve::CONVSERVE_ISA {
namespace {

struct Arguments {
  Matrices a, b, c;
  Int rows, depth, columns;
  Int blocks, chunks, deepest_block;
  double scale;
  CONVSERVE_FIELDS(a, b, c, rows, depth, columns, blocks, chunks, deepest_block, scale)
};

struct Buffers {
  Buffers(const Arguments& a, Scratch& scratch)
      : step(depth_block(a.depth, a.deepest_block)),
        row_stride(a.a.has_float_rows() ? 0 : odd_lines(step)),
        sum_stride(odd_lines(ceil_div(ceil_div(a.columns, kPanel), a.chunks) * kPanel)),
        rows(scratch.take<float>(ceil_div(a.rows, a.blocks) * row_stride)),
        panel(scratch.take<float>(step * kPanel)),
        sums(scratch.take<float>(ceil_div(a.rows, a.blocks) * sum_stride)) {}

  Int step, row_stride, sum_stride;
  float *rows, *panel, *sums;
};

void matmul(const Arguments& a, Task task) {
  Scratch scratch(task);
  const Buffers b(a, scratch);
  const Int matrix = task.index / (a.blocks * a.chunks);
  const Int left = a.a.offset(matrix), right = a.b.offset(matrix);
  const Span rows = share(a.rows, task.index / a.chunks % a.blocks, a.blocks);
  const Span panels = share(ceil_div(a.columns, kPanel), task.index % a.chunks, a.chunks);
  const Int first = panels.first * kPanel, columns = min(panels.count * kPanel, a.columns - first);
  for (Int k = 0; k < a.depth; k += b.step) {
    const Span depth{k, min(b.step, a.depth - k)};
    Product p{b.rows, b.row_stride, b.panel, kPanel, b.sums, b.sum_stride, depth.count, k > 0};
    if (b.row_stride) {
      a.a.read(left, rows, depth, b.rows, b.row_stride);
    } else {
      p.a = a.a.floats(left, rows.first, k);
      p.a_stride = a.a.row;
    }
    for (Int column = 0; column < columns; column += kPanel) {
      a.b.read(right, depth, {first + column, min(kPanel, columns - column)}, b.panel, kPanel);
      multiply(shifted(p, column), rows.count, columns - column);
    }
  }
  for (Int row = 0; a.scale != 1 && row < rows.count; ++row) {
    scale_row(b.sums + row * b.sum_stride, columns, static_cast<float>(a.scale));
  }
  a.c.write(a.c.offset(matrix), rows, {first, columns}, b.sums, b.sum_stride);
}

CONVSERVE_KERNEL("matmul", matmul, scratch_of<Buffers, Arguments>);

}  // namespace
}  // namespace convserve::CONVSERVE_ISA
