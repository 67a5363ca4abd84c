// Gathers and scatters along the middle axis of [outer][length][inner].
#include "common/function.h"
#include "common/tensor.h"

namespace convserve::CONVSERVE_ISA {
namespace {

struct Arguments {
  void *src, *dst;  // of which the one that is not indexed is [outer][count][inner]
  Dtype dtype;
  const void* indices;
  Dtype index_dtype;
  Int index_outer, index_count, index_inner;  // strides, 0 where the indices repeat
  Int outer, length, count, inner;
  Int per_task;             // rows of a take, or whole outer steps of a put
  const Function* combine;  // what a put joins an update to the old value with, or null
  CONVSERVE_FIELDS(src, dst, dtype, indices, index_dtype, index_outer, index_count, index_inner,
                   outer, length, count, inner, per_task, combine)

  // The item of the indexed tensor that (o, n, i) stands for.
  CONVSERVE_INLINE Int place(Int o, Int n, Int i) const {
    const Int at = o * index_outer + n * index_count + i * index_inner;
    const Int index = index_dtype == Dtype::int64 ? static_cast<const Int*>(indices)[at]
                                                  : static_cast<const std::int32_t*>(indices)[at];
    return (o * length + min(max(index < 0 ? index + length : index, 0), length - 1)) * inner + i;
  }

  template <class Body>
  CONVSERVE_INLINE void with_arrays(Body body) const {
    const auto as = [&]<class Item>(Item) {
      body(static_cast<const Item*>(src), static_cast<Item*>(dst));
    };
    if (dtype == Dtype::float32) return as(0.f);
    if (dtype == Dtype::int64) return as(Int{});
    dtype == Dtype::int32 ? as(std::int32_t{}) : as(std::uint8_t{});
  }
};

void take(const Arguments& a, Task task) {
  const Int first = task.index * a.per_task, end = min(first + a.per_task, a.outer * a.count);
  a.with_arrays([&](const auto* from, auto* to) {
    to += first * a.inner;
    for (Int row = first, o = row / a.count, n = row % a.count; row < end; ++row, to += a.inner) {
      if (!a.index_inner && a.inner > 4) {
        __builtin_memcpy(to, from + a.place(o, n, 0), a.inner * sizeof *to);
      } else {
        for (Int i = 0; i < a.inner; ++i) to[i] = from[a.place(o, n, i)];
      }
      if (++n == a.count) n = 0, ++o;
    }
  });
}

template <class Item>
Item combined(const Function& function, Item old, Item update) {
  if constexpr (std::is_same_v<Item, float>) {
    return function.of_vector(splat(old), splat(update), zero())[0];
  } else {
    Int result;
    const Int x = old, y = update;
    function.of_integers({{&result, 0}, {{&x, 0}, {&y, 0}}, 1, 1});
    return static_cast<Item>(result);
  }
}

// `dst` holds the data already.
void put(const Arguments& a, Task task) {
  const Int first = task.index * a.per_task, end = min(first + a.per_task, a.outer);
  a.with_arrays([&](const auto* from, auto* to) {
    from += first * a.count * a.inner;
    for (Int o = first; o < end; ++o) {
      for (Int n = 0; n < a.count; ++n) {
        for (Int i = 0; i < a.inner; ++i, ++from) {
          auto& item = to[a.place(o, n, i)];
          item = a.combine ? combined(*a.combine, item, *from) : *from;
        }
      }
    }
  });
}

CONVSERVE_KERNEL("take", take);
CONVSERVE_KERNEL("put", put);

}  // namespace
}  // namespace convserve::CONVSERVE_ISA
