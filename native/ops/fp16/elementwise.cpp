// A chain of elementwise functions in half arithmetic, into a tensor of halves. It also copies.
//
// piece  a rectangle of the two innermost loops, along the last of which outputs are neighbours
#include "common/fp16/staging.h"
#include "ops/chain.h"

namespace convserve::CONVSERVE_ISA {

template <>
void read_rectangle(const Walk& walk, Rectangle at, Rows<Half> to) {
  constexpr Int kPart = 256;
  float wide[kPart];
  for (Int row = 0; row < at.rows; ++row) {
    for (Int first = 0; first < at.columns; first += kPart) {
      const Int offset =
          at.offset + row * walk.strides[kLoops - 2] + first * walk.strides[kLoops - 1];
      const Int count = min(kPart, at.columns - first);
      read_rectangle<float>(walk, {offset, 1, count}, {wide, 0});
      narrow_run(wide, count, to.items + row * to.stride + first);
    }
  }
}

namespace {

CONVSERVE_ENUM(Pairing, first, add, subtract, multiply, divide, min, max, prelu)

// What an instruction computes: a function of two operands, or else an activation of one.
struct Step {
  Pairing pairing;
  Activation activation;
  HalfFunction function;
  CONVSERVE_FIELDS(pairing, activation, function)
};

struct Arguments {
  Loops loops;
  Walk dst;
  Chain chain;
  Step steps[kMostInstructions];
  CONVSERVE_FIELDS(loops, dst, chain, steps)
};

struct Runner : ChainRunner<Half> {
  Runner(const Arguments& a, Scratch& scratch)
      : ChainRunner(a.chain, a.loops.piece[kLoops - 2], a.loops.piece[kLoops - 1], scratch) {}
};

template <class Compute>
__attribute__((noinline)) void pair_rows(Rows<Half> to, Rows<const Half> x, Rows<const Half> y,
                                         Int rows, Int columns, HalfClip clip, Compute compute) {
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

void apply(const Step& step, const Block<Half>& b) {
  const HalfClip clip(step.activation);
  const Rows<const Half> other = b.from[step.pairing != Pairing::first];
#define PAIRING(name, result)                                                                 \
  case Pairing::name:                                                                         \
    pair_rows(b.to, b.from[0], other, b.rows, b.columns, clip,                                \
              [](HalfVec x, [[maybe_unused]] HalfVec y) CONVSERVE_LAMBDA { return result; }); \
    break
  switch (step.pairing) {
    PAIRING(first, x);
    PAIRING(add, x + y);
    PAIRING(subtract, x - y);
    PAIRING(multiply, y * x);
    PAIRING(divide, x / y);
    PAIRING(min, min(x, y));
    PAIRING(max, max(x, y));
    PAIRING(prelu, vbslq_f16(vcltzq_f16(x), x * y, x));
  }
  map_halves(step.activation, step.function, b.to, b.rows, b.columns);
}

void elementwise(const Arguments& a, Task task) {
  Scratch scratch(task);
  const Runner runner(a, scratch);
  runner.start();
  a.loops.for_each_piece(task.index, [&](const Int(&index)[kLoops]) {
    const Rows<Half> to{static_cast<Half*>(a.dst.data) + a.dst.offset(index),
                        a.dst.strides[kLoops - 2]};
    runner.run(index, a.loops.extent(index, kLoops - 2), a.loops.extent(index, kLoops - 1), to,
               [&](Int step, const Block<Half>& block) { apply(a.steps[step], block); });
  });
}

CONVSERVE_KERNEL("elementwise_fp16", elementwise, scratch_of<Runner, Arguments>);

}  // namespace
}  // namespace convserve::CONVSERVE_ISA
