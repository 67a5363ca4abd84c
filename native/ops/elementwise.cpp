// dst = activation(left `kind` right) over strided tensors of any type. It also copies and fills.
//
// piece  a run of the innermost loop
#include "common/epilogue.h"
#include "ops/loops.h"

namespace convserve::CONVSERVE_ISA {
namespace {

// The first five are as model.elementwise.BINARY_KINDS lists them.
enum class Kind : Int { add, subtract, multiply, divide, prelu, copy, fill };

struct Arguments {
  Loops loops;
  Walk dst, left, right;
  Kind kind;
  Activation activation;
  double fill;
};

constexpr int kInner = kLoops - 1;
constexpr Int kChunk = 256;  // values that go through each phase together, in L1

// `count` values as neighbouring floats: in place if they lie so, or else in `spare`.
const float* fetch(const Walk& walk, Int offset, Int count, float* spare) {
  const Int step = walk.strides[kInner];
  if (step == 1 && walk.dtype == Dtype::float32) return static_cast<float*>(walk.data) + offset;
  with_items(walk.data, walk.dtype, [&](const auto* items) {
    items += offset;
    for (Int i = 0; i < count; i += kLanes) {
      const int lanes = lanes_of(count - i);
      if (step == 0) {
        store(spare + i, splat(load(items, 1)[0]));
      } else if (step == 1) {
        store(spare + i, load(items + i, lanes));
      } else {
        std::remove_cvref_t<decltype(*items)> picked[kLanes] = {};
        for (int lane = 0; lane < lanes; ++lane) picked[lane] = items[(i + lane) * step];
        store(spare + i, load(picked));
      }
    }
  });
  return spare;
}

void deliver(const Walk& walk, Int offset, Int count, const float* values) {
  const Int step = walk.strides[kInner];
  with_items(walk.data, walk.dtype, [&](auto* items) {
    items += offset;
    if (step == 1) {
      for (Int i = 0; i < count; i += kLanes) {
        store_rounded(items + i, load(values + i, lanes_of(count - i)), lanes_of(count - i));
      }
    } else {
      for (Int i = 0; i < count; ++i) store_rounded(items + i * step, splat(values[i]), 1);
    }
  });
}

template <class Function>
CONVSERVE_INLINE void apply(float* to, const float* a, const float* b, Int count, Function f) {
  Int i = 0;
  for (; i + kLanes <= count; i += kLanes) store(to + i, f(load(a + i), load(b + i)));
  if (const int rest = lanes_of(count - i)) {
    store(to + i, f(load(a + i, rest), load(b + i, rest)), rest);
  }
}

void combine(Kind kind, float* to, const float* a, const float* b, Int count) {
  switch (kind) {
    case Kind::add:
      return apply(to, a, b, count, [](Vec x, Vec y) { return x + y; });
    case Kind::subtract:
      return apply(to, a, b, count, [](Vec x, Vec y) { return x - y; });
    case Kind::multiply:
      return apply(to, a, b, count, [](Vec x, Vec y) { return x * y; });
    case Kind::divide:
      return apply(to, a, b, count, [](Vec x, Vec y) { return x / y; });
    default:
      return apply(to, a, b, count, [](Vec x, Vec y) { return x < zero() ? x * y : x; });
  }
}

void elementwise(const Arguments& a, Task task) {
  alignas(Vec) float left[kChunk], right[kChunk];
  const Vec alpha = splat(static_cast<float>(a.activation.alpha));
  const Vec beta = splat(static_cast<float>(a.activation.beta));
  const bool in_place = a.dst.dtype == Dtype::float32 && a.dst.strides[kInner] == 1;
  if (a.kind == Kind::fill) {
    for (float& value : right) value = static_cast<float>(a.fill);
  }
  a.loops.for_each_piece(task.index, [&](const Int(&index)[kLoops]) {
    const Int length = a.loops.extent(index, kInner);
    for (Int done = 0; done < length; done += kChunk) {
      const Int count = min(kChunk, length - done);
      const auto at = [&](const Walk& walk) {
        return walk.offset(index) + done * walk.strides[kInner];
      };
      float* result = in_place ? static_cast<float*>(a.dst.data) + at(a.dst) : left;
      const float* values = a.kind == Kind::fill ? right : fetch(a.left, at(a.left), count, left);
      if (a.kind < Kind::copy) {
        combine(a.kind, result, values, fetch(a.right, at(a.right), count, right), count);
        values = result;
      }
      if (a.activation.kind != ActivationKind::none) {
        const ActivationKind kind = a.activation.kind;
        apply(result, values, values, count,
              [=](Vec x, Vec) { return activate(x, kind, alpha, beta); });
      } else if (values != result) {
        __builtin_memcpy(result, values, count * sizeof(float));
      }
      if (!in_place) deliver(a.dst, at(a.dst), count, result);
    }
  });
}

CONVSERVE_KERNEL("elementwise", elementwise);

}  // namespace
}  // namespace convserve::CONVSERVE_ISA
