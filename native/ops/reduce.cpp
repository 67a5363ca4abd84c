// Combines a chain's results over some loops.
//
// Of the two innermost loops one is kept and one is reduced. A piece is combined in floats and
// the pieces in doubles, so that the error does not grow with the count.
#include "ops/chain.h"

namespace convserve::CONVSERVE_ISA {
namespace {

CONVSERVE_ENUM(Kind, add, multiply, max, min)

struct Arguments {
  Loops kept, reduced;  // each has a length of 1 on the other's loops
  Walk dst;
  Chain chain;
  Kind kind;
  Int along_rows;  // whether the innermost loop is the reduced one
  double scale;
  CONVSERVE_FIELDS(kept, reduced, dst, chain, kind, along_rows, scale)

  Int piece(int axis) const { return max(kept.piece[axis], reduced.piece[axis]); }
};

template <Kind K, class T>
CONVSERVE_INLINE T combine(T a, T b) {
  if constexpr (std::is_same_v<T, Int> && K == Kind::add) return std::uint64_t(a) + b;
  if constexpr (std::is_same_v<T, Int> && K == Kind::multiply) return std::uint64_t(a) * b;
  if constexpr (K == Kind::add) return a + b;
  if constexpr (K == Kind::multiply) return a * b;
  if constexpr (K == Kind::max) return (b > a) | (b != b) ? b : a;
  return (b < a) | (b != b) ? b : a;
}

template <Kind K>
constexpr float kNeutral = K == Kind::max   ? -kInfinity
                           : K == Kind::min ? kInfinity
                                            : K == Kind::multiply;

// `count` vectors, `step` floats apart.
template <Kind K>
CONVSERVE_INLINE Vec combine_vectors(const float* from, Int step, Int count, auto... lanes) {
  Vec parts[4];
  unroll<4>([&](auto i) CONVSERVE_LAMBDA { parts[i] = splat(kNeutral<K>); });
  for (; count >= 4; count -= 4, from += 4 * step) {
    unroll<4>([&](auto i) CONVSERVE_LAMBDA {
      parts[i] = combine<K>(parts[i], load(from + i * step, lanes...));
    });
  }
  for (; count > 0; --count, from += step) parts[0] = combine<K>(parts[0], load(from, lanes...));
  return combine<K>(combine<K>(parts[0], parts[1]), combine<K>(parts[2], parts[3]));
}

// Each row's or each column's own result.
template <Kind K>
void combine_piece(Rows<const float> from, Int rows, Int columns, bool along_rows, float* to) {
  const Int whole = columns / kLanes * kLanes;
  const int rest = lanes_of(columns - whole);
  if (!along_rows) {
    for (Int i = 0; i < whole; i += kLanes) {
      store(to + i, combine_vectors<K>(from.items + i, from.stride, rows));
    }
    if (rest) store(to + whole, combine_vectors<K>(from.items + whole, from.stride, rows, rest));
    return;
  }
  for (Int row = 0; row < rows; ++row) {
    const float* line = from.items + row * from.stride;
    Vec v = combine_vectors<K>(line, kLanes, whole / kLanes);
    if (rest) v = combine<K>(v, load_or(line + whole, rest, kNeutral<K>));
    for (int left = kLanes; left > 1; left /= 2) v = combine<K>(evens(v, v), odds(v, v));
    to[row] = v[0];
  }
}

template <Kind K>
void combine_piece(Rows<const Int> from, Int rows, Int columns, bool along_rows, Int* to) {
  for (Int row = 0; row < rows; ++row) {
    for (Int column = 0; column < columns; ++column) {
      const Int x = from.items[row * from.stride + column];
      Int& total = to[along_rows ? row : column];
      total = (along_rows ? column : row) ? combine<K>(total, x) : x;
    }
  }
}

template <class Item>
struct Buffers {
  using Total = std::conditional_t<std::is_same_v<Item, float>, double, Int>;

  Buffers(const Arguments& a, Scratch& scratch)
      : runner(a.chain, a.piece(kLoops - 2), a.piece(kLoops - 1), scratch),
        outputs(round_up(a.piece(a.along_rows ? kLoops - 2 : kLoops - 1), kLanes)),
        parts(scratch.take<Item>(outputs)),
        totals(scratch.take<Total>(outputs)) {}

  ChainRunner<Item> runner;
  Int outputs;
  Item* parts;
  Total* totals;
};

template <class Item, Kind K>
void reduce_as(const Arguments& a, Task task) {
  using Total = typename Buffers<Item>::Total;
  Scratch scratch(task);
  const Buffers<Item> b(a, scratch);
  b.runner.start();
  const int kept_loop = a.along_rows ? kLoops - 2 : kLoops - 1;
  const int reduced_loop = a.along_rows ? kLoops - 1 : kLoops - 2;
  a.kept.for_each_piece(task.index, [&](const Int(&outer)[kLoops]) {
    const Int outputs = a.kept.extent(outer, kept_loop);
    bool first = true;
    a.reduced.for_each_piece(0, [&](const Int(&inner)[kLoops]) {
      Int index[kLoops];
      for (int axis = 0; axis < kLoops; ++axis) index[axis] = outer[axis] + inner[axis];
      const Int terms = a.reduced.extent(inner, reduced_loop);
      const Int rows = a.along_rows ? outputs : terms, columns = a.along_rows ? terms : outputs;
      combine_piece<K>(b.runner.run(index, rows, columns), rows, columns, a.along_rows, b.parts);
      for (Int i = 0; i < outputs; ++i) {
        b.totals[i] = first ? Total(b.parts[i]) : combine<K, Total>(b.totals[i], b.parts[i]);
      }
      first = false;
    });
    const auto scale = static_cast<Total>(a.scale);
    for (Int i = 0; i < outputs; ++i) b.parts[i] = static_cast<Item>(b.totals[i] * scale);
    const Rectangle at{a.dst.offset(outer), a.along_rows ? outputs : 1, a.along_rows ? 1 : outputs};
    write_rectangle<Item>(a.dst, at, {b.parts, 1});
  });
}

template <class Item>
void reduce(const Arguments& a, Task task) {
  unroll<4>([&](auto kind) {
    if (a.kind == Kind(kind.value)) reduce_as<Item, Kind(kind.value)>(a, task);
  });
}

CONVSERVE_KERNEL("reduce_floats", reduce<float>, scratch_of<Buffers<float>, Arguments>);
CONVSERVE_KERNEL("reduce_integers", reduce<Int>, scratch_of<Buffers<Int>, Arguments>);

}  // namespace
}  // namespace convserve::CONVSERVE_ISA
