// Attention, a few queries at a time, so that their scores stay in the cache.
//
// task  (matrix, block of queries). It packs all the keys and values as panels first
#include "gemm/matrices.h"
#include "ops/softmax.h"

namespace convserve::CONVSERVE_ISA {
namespace {

constexpr Int kQueries = 4 * kTileRows;

struct Arguments {
  Matrices queries, keys, values, bias, dst;  // the bias may have no data
  Int rows, depth, key_count, columns;
  Int blocks, deepest_block;
  double scale;
  CONVSERVE_FIELDS(queries, keys, values, bias, dst, rows, depth, key_count, columns, blocks,
                   deepest_block, scale)
};

struct Buffers {
  Buffers(const Arguments& a, Scratch& scratch)
      : query_stride(round_up(a.depth, kLanes)),
        score_stride(odd_lines(round_up(a.key_count, kPanel))),
        sum_stride(round_up(a.columns, kPanel)),
        keys(scratch.take<float>(round_up(a.key_count, kPanel) * a.depth)),
        values(scratch.take<float>(sum_stride * a.key_count)),
        queries(scratch.take<float>(kQueries * query_stride)),
        scores(scratch.take<float>(kQueries * score_stride)),
        sums(scratch.take<float>(kQueries * sum_stride)) {}

  Int query_stride, score_stride, sum_stride;
  float *keys, *values, *queries, *scores, *sums;
};

void pack(const Matrices& from, Int matrix, Int depth, Int columns, float* to) {
  for (Int column = 0, at = from.offset(matrix); column < columns; column += kPanel) {
    from.read(at, {0, depth}, {column, min(kPanel, columns - column)}, to + column * depth, kPanel);
  }
}

// Of `p.a` and all the packed panels, `p.depth` deep.
void multiply_packed(Product p, const float* panels, Int rows, Int columns, Int deepest_block) {
  const Int depth = p.depth, step = depth_block(depth, deepest_block);
  for (Int k = 0; k < depth; k += step, p.a += step, p.accumulate = true) {
    p.depth = min(step, depth - k);
    for (Int column = 0; column < columns; column += kPanel) {
      p.b = panels + column * depth + k * kPanel;
      multiply(shifted(p, column), rows, columns - column);
    }
  }
}

void attention(const Arguments& a, Task task) {
  Scratch scratch(task);
  const Buffers b(a, scratch);
  const Int matrix = task.index / a.blocks;
  const Span block = share(a.rows, task.index % a.blocks, a.blocks);
  pack(a.keys, matrix, a.depth, a.key_count, b.keys);
  pack(a.values, matrix, a.key_count, a.columns, b.values);
  for (Int done = 0; done < block.count; done += kQueries) {
    const Span rows{block.first + done, min(kQueries, block.count - done)};
    a.queries.read(a.queries.offset(matrix), rows, {0, a.depth}, b.queries, b.query_stride);
    scale_row(b.queries, rows.count * b.query_stride, static_cast<float>(a.scale));
    const bool biased = a.bias.data;
    if (biased)
      a.bias.read(a.bias.offset(matrix), rows, {0, a.key_count}, b.scores, b.score_stride);
    multiply_packed(
        {b.queries, b.query_stride, nullptr, kPanel, b.scores, b.score_stride, a.depth, biased},
        b.keys, rows.count, a.key_count, a.deepest_block);
    float totals[kQueries];
    for (Int i = 0; i < rows.count; ++i) {
      float* row = b.scores + i * b.score_stride;
      totals[i] = exponentiate_row(row, row, a.key_count);
    }
    multiply_packed({b.scores, b.score_stride, nullptr, kPanel, b.sums, b.sum_stride, a.key_count},
                    b.values, rows.count, a.columns, a.deepest_block);
    for (Int i = 0; i < rows.count; ++i) {
      scale_row(b.sums + i * b.sum_stride, a.columns, 1 / totals[i]);
    }
    a.dst.write(a.dst.offset(matrix), rows, {0, a.columns}, b.sums, b.sum_stride);
  }
}

CONVSERVE_KERNEL("attention", attention, scratch_of<Buffers, Arguments>);

}  // namespace
}  // namespace convserve::CONVSERVE_ISA
