// Runs a chain of elementwise functions on a small rectangle of values, which stays in L1.
#pragma once

#include "common/function.h"
#include "ops/loops.h"

namespace convserve::CONVSERVE_ISA {

inline constexpr int kMostInputs = 6, kMostInstructions = 12;

struct Instruction {
  const Function* function;
  Int arity;
  Int slot;         // where its result is kept; one that is no longer needed may be used again
  Int operands[3];  // inputs, then from kMostInputs on earlier results; -1 for a literal
  double literals[3];
  double alpha, beta;
  CONVSERVE_FIELDS(function, arity, slot, operands, literals, alpha, beta)
};

struct Chain {
  Int input_count, length;
  Walk inputs[kMostInputs];
  Instruction instructions[kMostInstructions];
  CONVSERVE_FIELDS(input_count, length, inputs, instructions)
};

// A rectangle of a tensor, at the two innermost loops.
struct Rectangle {
  Int offset, rows, columns;
};

// `Item` is float, Int or Half. Both convert between it and the tensor's type.
template <class Item>
void read_rectangle(const Walk& walk, Rectangle at, Rows<Item> to);
template <class Item>
void write_rectangle(const Walk& walk, Rectangle at, Rows<const Item> from);

// Whether a chain can use the tensor's rows where they lie.
template <class Item>
CONVSERVE_INLINE bool holds_rows_of(const Walk& walk) {
  const Dtype own = std::is_same_v<Item, float>  ? Dtype::float32
                    : std::is_same_v<Item, Half> ? Dtype::float16
                                                 : Dtype::int64;
  return walk.dtype == own && walk.strides[kLoops - 1] == 1;
}

template <class Item>
class ChainRunner {
 public:
  // For rectangles of up to this size.
  ChainRunner(const Chain& chain, Int rows, Int columns, Scratch& scratch)
      : chain_(chain), stride_(round_up(columns, kLanes)), size_(rows * stride_) {
    Int staged = 0, literals = 0, slots = 0;
    for (Int i = 0; i < chain.length; ++i) slots = max(slots, chain.instructions[i].slot + 1);
    for (Int i = 0; i < chain.input_count; ++i) staged += !holds_rows_of<Item>(chain.inputs[i]);
    each_literal([&](double) { ++literals; });
    staged_ = scratch.take<Item>(staged * size_);
    results_ = scratch.take<Item>(slots * size_);
    literals_ = scratch.take<Item>(literals * stride_);
  }

  void start() const {
    Item* next = literals_;
    each_literal([&](double value) {
      if constexpr (std::is_same_v<Item, Half>) {
        for (Int i = 0; i < stride_; i += kLanes, next += kLanes)
          store(next, splat(static_cast<float>(value)));
      } else {
        for (Int i = 0; i < stride_; ++i) *next++ = static_cast<Item>(value);
      }
    });
  }

  // The last result: in `to`, unless that is null. An empty chain gives its input.
  Rows<const Item> run(const Int (&index)[kLoops], Int rows, Int columns,
                       Rows<Item> to = {}) const {
    return run(index, rows, columns, to, [&](Int step, const Block<Item>& block) CONVSERVE_LAMBDA {
      const Function& function = *chain_.instructions[step].function;
      if constexpr (std::is_same_v<Item, float>) {
        function.of_floats(block);
      } else {
        function.of_integers(block);
      }
    });
  }

  // The same, where apply(step, block) computes each instruction.
  template <class Apply>
  Rows<const Item> run(const Int (&index)[kLoops], Int rows, Int columns, Rows<Item> to,
                       Apply apply) const {
    Rows<const Item> registers[kMostInputs + kMostInstructions];
    read_inputs(index, rows, columns, registers);
    if (!chain_.length) return registers[0];
    const Item* literal = literals_;
    for (Int i = 0; i < chain_.length; ++i) {
      const Instruction& it = chain_.instructions[i];
      Block<Item> block{
          i + 1 == chain_.length && to.items ? to : Rows<Item>{results_ + it.slot * size_, stride_},
          {},
          rows,
          columns,
          static_cast<float>(it.alpha),
          static_cast<float>(it.beta)};
      for (Int k = 0; k < it.arity; ++k) {
        const Int at = it.operands[k];
        block.from[k] =
            at < 0 ? Rows<const Item>{std::exchange(literal, literal + stride_), 0} : registers[at];
      }
      apply(i, block);
      registers[kMostInputs + i] = {block.to.items, block.to.stride};
    }
    return registers[kMostInputs + chain_.length - 1];
  }

 private:
  template <class Body>
  void each_literal(Body body) const {
    for (Int i = 0; i < chain_.length; ++i) {
      const Instruction& it = chain_.instructions[i];
      for (Int k = 0; k < it.arity; ++k) {
        if (it.operands[k] < 0) body(it.literals[k]);
      }
    }
  }

  void read_inputs(const Int (&index)[kLoops], Int rows, Int columns, Rows<const Item>* to) const {
    Item* spare = staged_;
    for (Int i = 0; i < chain_.input_count; ++i) {
      const Walk& walk = chain_.inputs[i];
      const Int offset = walk.offset(index), down = walk.strides[kLoops - 2];
      if (holds_rows_of<Item>(walk)) {
        to[i] = {static_cast<const Item*>(walk.data) + offset, down};
        continue;
      }
      read_rectangle<Item>(walk, {offset, down ? rows : 1, columns}, {spare, stride_});
      to[i] = {std::exchange(spare, spare + size_), down ? stride_ : 0};
    }
  }

  const Chain& chain_;
  Int stride_, size_;
  Item *staged_, *results_, *literals_;
};

}  // namespace convserve::CONVSERVE_ISA
