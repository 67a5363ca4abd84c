#include "gemm/attention.h"

namespace convserve::CONVSERVE_ISA {
namespace {

class FloatPanels {
 public:
  static constexpr Int kRows = 4 * kTileRows;

  FloatPanels(Int depth, Int columns, Int deepest_block, Scratch& scratch)
      : depth_(depth),
        step_(depth_block(depth, deepest_block)),
        panels_(scratch.take<float>(round_up(columns, kPanel) * depth)) {}

  void pack(const Matrices& from, Int matrix, Span columns) const {
    for (Int done = 0, at = from.offset(matrix); done < columns.count; done += kPanel) {
      const Span part{columns.first + done, min(kPanel, columns.count - done)};
      from.read(at, {0, depth_}, part, panels_ + done * depth_, kPanel);
    }
  }

  void multiply(Rows<float> a, Int rows, Int columns, Rows<float> c, bool adds) const {
    Product p{a.items, a.stride, nullptr, kPanel, c.items, c.stride, 0, adds};
    for (Int k = 0; k < depth_; k += step_, p.a += step_, p.accumulate = true) {
      p.depth = min(step_, depth_ - k);
      for (Int column = 0; column < columns; column += kPanel) {
        p.b = panels_ + column * depth_ + k * kPanel;
        CONVSERVE_ISA::multiply(shifted(p, column), rows, columns - column);
      }
    }
  }

 private:
  const Int depth_, step_;
  float* const panels_;
};

using InFloats = Attention<FloatPanels>;
CONVSERVE_KERNEL("attention", InFloats::run, scratch_of<InFloats, AttentionArguments>);

}  // namespace
}  // namespace convserve::CONVSERVE_ISA
