// Attention, and products of computed matrices, in half arithmetic. Short runs are gathered in
// floats, and a softmax is all in floats.
#include "common/fp16/staging.h"
#include "gemm/attention.h"
#include "gemm/fp16/multiply.h"

namespace convserve::CONVSERVE_ISA {
namespace {

constexpr Int kRunChunks = 2, kSpanChunks = 16, kSpan = kSpanChunks * kChunk;
static_assert(kPanel == kHalfColumns);

class HalfPanels {
 public:
  static constexpr Int kRows = 32;

  HalfPanels(Int depth, Int columns, Int, Scratch& scratch)
      : depth_(depth),
        stride_(round_up(depth, kChunk)),
        panels_(scratch.take<Half>((round_up(columns, kPanel) * stride_) + 2 * kPanel)),
        rows_(scratch.take<Half>(kRows * stride_)),
        sums_(scratch.take<Half>(kRows * kPanel)),
        chunks_(take_offsets(scratch, kSpanChunks)),
        a_rows_(take_offsets(scratch, kRows)),
        c_rows_(take_offsets(scratch, kRows)) {}

  void pack(const Matrices& from, Int matrix, Span columns) const {
    Half* to = panels_;
    for (Int done = 0, at = from.offset(matrix); done < columns.count; done += kPanel) {
      const Span part{columns.first + done, min(kPanel, columns.count - done)};
      for (Int k = 0; k < depth_; k += kSpan) {
        const Int terms = min(kSpan, depth_ - k), count = round_up(terms, kChunk) * kPanel;
        float wide[kSpan * kPanel];
        if (part.count < kPanel || terms % kChunk) __builtin_memset(wide, 0, count * sizeof(float));
        from.read(at, {k, terms}, part, wide, kPanel);
        narrow_run(wide, count, std::exchange(to, to + count));
      }
    }
    write_offsets(a_rows_, kRows, 0, stride_);
    write_offsets(c_rows_, kRows, 0, kPanel);
  }

  void multiply(Rows<float> a, Int rows, Int columns, Rows<float> c, bool adds) const {
    for (Int i = 0; i < rows; ++i) {
      __builtin_memset(rows_ + (i + 1) * stride_ - kChunk, 0, kChunk * sizeof(Half));
      narrow_run(a.items + i * a.stride, depth_, rows_ + i * stride_);
    }
    for (Int k = 0; k < stride_; k += kSpan, adds = true) {
      const Int chunks = min(kSpan, stride_ - k) / kChunk;
      write_offsets(chunks_, chunks, k, kChunk);
      chunks_[chunks] = 0;
      for (Int column = 0; column < columns; column += kPanel) {
        HalfProduct p{rows_, chunks_, chunks_ + chunks, panels_ + column * stride_ + k * kPanel,
                      sums_};
        p.run_chunks = kRunChunks;
        HalfTiles(a_rows_, c_rows_, rows, columns - column, kChunk, kNestedTileRows).multiply(p);
        widen_sums(sums_, rows, columns - column, 1, {c.items + column, c.stride}, adds);
      }
    }
  }

 private:
  const Int depth_, stride_;
  Half *const panels_, *const rows_, *const sums_;
  Offset *const chunks_, *const a_rows_, *const c_rows_;
};

struct MatMul {
  MatMul(const MatMulArguments& a, Scratch& scratch)
      : width(round_up(a.products.part(0, kPanel).columns, kPanel)),
        panels(a.products.depth, width, 0, scratch),
        left{scratch.take<float>(HalfPanels::kRows * round_up(a.products.depth, kLanes)),
             round_up(a.products.depth, kLanes)},
        sums{scratch.take<float>(HalfPanels::kRows * width), width} {}

  static void run(const MatMulArguments& arguments, Task task) {
    Scratch scratch(task);
    const MatMul it(arguments, scratch);
    const auto& a = arguments.products;
    const auto part = a.part(task.index, kPanel);
    const Span columns{part.left, part.columns};
    it.panels.pack(a.b, part.matrix, columns);
    for (Int done = 0; done < part.rows; done += HalfPanels::kRows) {
      const Span rows{part.top + done, min(HalfPanels::kRows, part.rows - done)};
      a.a.read(a.a.offset(part.matrix), rows, {0, a.depth}, it.left.items, it.left.stride);
      it.panels.multiply(it.left, rows.count, columns.count, it.sums, false);
      if (arguments.scale != 1)
        scale_rows(it.sums, rows.count, columns.count, static_cast<float>(arguments.scale));
      a.c.write(a.c.offset(part.matrix), rows, columns, it.sums.items, it.sums.stride);
    }
  }

  const Int width;
  const HalfPanels panels;
  const Rows<float> left, sums;
};

using HalfAttention = Attention<HalfPanels>;
CONVSERVE_KERNEL("attention_fp16", HalfAttention::run,
                 scratch_of<HalfAttention, AttentionArguments>);
CONVSERVE_KERNEL("matmul_fp16", MatMul::run, scratch_of<MatMul, MatMulArguments>);

}  // namespace
}  // namespace convserve::CONVSERVE_ISA
