// A chain of elementwise functions over strided tensors of any type. It also copies and fills.
//
// piece  a rectangle of the two innermost loops
#include "ops/chain.h"

namespace convserve::CONVSERVE_ISA {
namespace {

struct Arguments {
  Loops loops;
  Walk dst;
  Chain chain;
  CONVSERVE_FIELDS(loops, dst, chain)
};

template <class Item>
struct Runner : ChainRunner<Item> {
  Runner(const Arguments& a, Scratch& scratch)
      : ChainRunner<Item>(a.chain, a.loops.piece[kLoops - 2], a.loops.piece[kLoops - 1], scratch) {}
};

template <class Item>
void elementwise(const Arguments& a, Task task) {
  Scratch scratch(task);
  const Runner<Item> runner(a, scratch);
  runner.start();
  const bool in_place = a.chain.length && holds_rows_of<Item>(a.dst);
  a.loops.for_each_piece(task.index, [&](const Int(&index)[kLoops]) {
    const Rectangle at{a.dst.offset(index), a.loops.extent(index, kLoops - 2),
                       a.loops.extent(index, kLoops - 1)};
    Rows<Item> to{};
    if (in_place) to = {static_cast<Item*>(a.dst.data) + at.offset, a.dst.strides[kLoops - 2]};
    const Rows<const Item> result = runner.run(index, at.rows, at.columns, to);
    if (!in_place) write_rectangle(a.dst, at, result);
  });
}

CONVSERVE_KERNEL("elementwise_floats", elementwise<float>, scratch_of<Runner<float>, Arguments>);
CONVSERVE_KERNEL("elementwise_integers", elementwise<Int>, scratch_of<Runner<Int>, Arguments>);

}  // namespace
}  // namespace convserve::CONVSERVE_ISA
