// One function of two tensors of halves, or a copy of one, followed by an activation.
//
// piece  a rectangle of the two innermost loops, along the last of which all items are neighbours
#include "common/fp16/epilogue.h"
#include "ops/loops.h"

namespace convserve::CONVSERVE_ISA {
namespace {

CONVSERVE_ENUM(Pairing, first, add, subtract, multiply, divide, min, max, prelu)

struct Arguments {
  Loops loops;
  Walk dst, operands[2];
  Pairing pairing;
  Activation activation;
  HalfFunction function;
  CONVSERVE_FIELDS(loops, dst, operands, pairing, activation, function)
};

template <class Compute>
__attribute__((noinline)) void pair_rows(Rows<Half> to, Rows<Half> x, Rows<Half> y, Int rows,
                                         Int columns, HalfClip clip, Compute compute) {
  for (; rows; --rows, to.items += to.stride, x.items += x.stride, y.items += y.stride) {
    const auto some = [&](auto count, Int first, auto... lanes) CONVSERVE_LAMBDA {
      HalfVec results[count];
      unroll<count>([&](auto i) CONVSERVE_LAMBDA {
        const Int at = first + i * kHalfLanes;
        results[i] =
            compute(load_halves(x.items + at, lanes...), load_halves(y.items + at, lanes...));
      });
      clip(results);
      unroll<count>([&](auto i) CONVSERVE_LAMBDA {
        store_halves(to.items + first + i * kHalfLanes, results[i], lanes...);
      });
    };
    Int at = 0;
    for (; at + 4 * kHalfLanes <= columns; at += 4 * kHalfLanes) some(Constant<4>{}, at);
    each_half_vector(columns - at, [&](Int more, auto... lanes) CONVSERVE_LAMBDA {
      some(Constant<1>{}, at + more, lanes...);
    });
  }
}

void elementwise(const Arguments& a, Task task) {
  const HalfClip clip(a.activation);
  a.loops.for_each_piece(task.index, [&](const Int(&index)[kLoops]) {
    const auto rows_of = [&](const Walk& walk) {
      return Rows<Half>{static_cast<Half*>(walk.data) + walk.offset(index),
                        walk.strides[kLoops - 2]};
    };
    const Int rows = a.loops.extent(index, kLoops - 2), columns = a.loops.extent(index, kLoops - 1);
    const Rows<Half> to = rows_of(a.dst), one = rows_of(a.operands[0]);
    const Rows<Half> other = rows_of(a.operands[a.pairing != Pairing::first]);
#define PAIRING(name, result)                                                                 \
  case Pairing::name:                                                                         \
    pair_rows(to, one, other, rows, columns, clip,                                            \
              [](HalfVec x, [[maybe_unused]] HalfVec y) CONVSERVE_LAMBDA { return result; }); \
    break
    switch (a.pairing) {
      PAIRING(first, x);
      PAIRING(add, x + y);
      PAIRING(subtract, x - y);
      PAIRING(multiply, y * x);
      PAIRING(divide, x / y);
      PAIRING(min, min(x, y));
      PAIRING(max, max(x, y));
      PAIRING(prelu, vbslq_f16(vcltzq_f16(x), x * y, x));
    }
    map_halves(a.activation, a.function, to, rows, columns);
  });
}

CONVSERVE_KERNEL("elementwise_fp16", elementwise);

}  // namespace
}  // namespace convserve::CONVSERVE_ISA
