// Attention, a few queries at a time, so that their scores stay in the cache.
//
// task  (matrix, block of queries). It packs all the keys and values as panels first
//
// `Panels` is the right side of a product, which is multiplied by up to kRows rows of floats.
#pragma once

#include "gemm/matrices.h"
#include "ops/softmax.h"

namespace convserve::CONVSERVE_ISA {

struct AttentionArguments {
  Matrices queries, keys, values, bias, dst;  // the bias may have no data
  Int rows, depth, key_count, columns;
  Int blocks, deepest_block;
  double scale;
  CONVSERVE_FIELDS(queries, keys, values, bias, dst, rows, depth, key_count, columns, blocks,
                   deepest_block, scale)
};

template <class Panels>
class Attention {
 public:
  Attention(const AttentionArguments& a, Scratch& scratch)
      : a_(a),
        keys_(a.depth, a.key_count, a.deepest_block, scratch),
        values_(a.key_count, a.columns, a.deepest_block, scratch),
        queries_(take(round_up(a.depth, kLanes), scratch)),
        scores_(take(odd_lines(round_up(a.key_count, kPanel)), scratch)),
        sums_(take(round_up(a.columns, kPanel), scratch)) {}

  static void run(const AttentionArguments& a, Task task) {
    Scratch scratch(task);
    const Attention it(a, scratch);
    const Int matrix = task.index / a.blocks;
    const Span block = share(a.rows, task.index % a.blocks, a.blocks);
    it.keys_.pack(a.keys, matrix, {0, a.key_count});
    it.values_.pack(a.values, matrix, {0, a.columns});
    for (Int done = 0; done < block.count; done += Panels::kRows) {
      it.attend(matrix, {block.first + done, min(Panels::kRows, block.count - done)});
    }
  }

 private:
  static Rows<float> take(Int stride, Scratch& scratch) {
    return {scratch.take<float>(Panels::kRows * stride), stride};
  }

  void attend(Int matrix, Span rows) const {
    const auto read = [&](const Matrices& from, Int columns, Rows<float> to) {
      from.read(from.offset(matrix), rows, {0, columns}, to.items, to.stride);
    };
    read(a_.queries, a_.depth, queries_);
    scale_row(queries_.items, rows.count * queries_.stride, static_cast<float>(a_.scale));
    if (a_.bias.data) read(a_.bias, a_.key_count, scores_);
    keys_.multiply(queries_, rows.count, a_.key_count, scores_, a_.bias.data != nullptr);
    float totals[Panels::kRows];
    for (Int i = 0; i < rows.count; ++i) {
      float* row = scores_.items + i * scores_.stride;
      totals[i] = exponentiate_row(row, row, a_.key_count);
    }
    values_.multiply(scores_, rows.count, a_.columns, sums_, false);
    for (Int i = 0; i < rows.count; ++i) {
      scale_row(sums_.items + i * sums_.stride, a_.columns, 1 / totals[i]);
    }
    a_.dst.write(a_.dst.offset(matrix), rows, {0, a_.columns}, sums_.items, sums_.stride);
  }

  const AttentionArguments& a_;
  const Panels keys_, values_;
  const Rows<float> queries_, scores_, sums_;
};

}  // namespace convserve::CONVSERVE_ISA
