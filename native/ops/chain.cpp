#include "ops/chain.h"

#include "common/pixels.h"

namespace convserve::CONVSERVE_ISA {
namespace {

bool is_exact(Dtype dtype) { return dtype >= Dtype::int32; }

template <class Body>
CONVSERVE_INLINE void with_exact_items(const Walk& walk, Body body) {
  if (walk.dtype == Dtype::int64) return body(static_cast<Int*>(walk.data));
  if (walk.dtype == Dtype::int32) return body(static_cast<std::int32_t*>(walk.data));
  body(static_cast<std::uint8_t*>(walk.data));
}

// Calls body(item of the tensor, row, column).
template <class Stored, class Body>
CONVSERVE_INLINE void each_item(Stored* items, const Walk& walk, Rectangle at, Body body) {
  const Int down = walk.strides[kLoops - 2], step = walk.strides[kLoops - 1];
  for (Int row = 0; row < at.rows; ++row) {
    Stored* line = items + at.offset + row * down;
#pragma GCC unroll 4
    for (Int i = 0; i < at.columns; ++i) body(line[i * step], row, i);
  }
}

template <class Stored>
void read_row(const Stored* from, Int step, Int count, float* to) {
  if (step == 0) {
    const Vec value = splat(load(from, 1)[0]);
    for (Int i = 0; i < count; i += kLanes) store(to + i, value);
    return;
  }
  for (Int i = 0; i < count; i += kLanes) {
    store(to + i, load_every(from + i * step, step, lanes_of(count - i)));
  }
}

// A real number that no integer type holds becomes 0.
Int whole(float x) { return __builtin_fabsf(x) < 0x1p63f ? static_cast<Int>(x) : 0; }
Int whole(Int x) { return x; }

}  // namespace

template <class Item>
void read_rectangle(const Walk& walk, Rectangle at, Rows<Item> to) {
  if constexpr (std::is_same_v<Item, float>) {
    if (!is_exact(walk.dtype)) {
      return with_items(walk.data, walk.dtype, [&](const auto* items) {
        for (Int row = 0; row < at.rows; ++row) {
          read_row(items + at.offset + row * walk.strides[kLoops - 2], walk.strides[kLoops - 1],
                   at.columns, to.items + row * to.stride);
        }
      });
    }
  }
  CONVSERVE_EXPECT(is_exact(walk.dtype));
  with_exact_items(walk, [&](const auto* items) {
    each_item(items, walk, at, [&](auto item, Int row, Int i) {
      to.items[row * to.stride + i] = static_cast<Item>(item);
    });
  });
}

template <class Item>
void write_rectangle(const Walk& walk, Rectangle at, Rows<const Item> from) {
  const auto value = [&](Int row, Int i) { return from.items[row * from.stride + i]; };
  if (is_exact(walk.dtype)) {
    return with_exact_items(walk, [&]<class Stored>(Stored* items) {
      each_item(items, walk, at, [&](Stored& item, Int row, Int i) {
        item = static_cast<Stored>(whole(value(row, i)));
      });
    });
  }
  with_items(walk.data, walk.dtype, [&]<class Stored>(Stored* items) {
    if constexpr (std::is_same_v<Item, float>) {
      for (Int row = 0; walk.strides[kLoops - 1] == 1 && row < at.rows; ++row) {
        Stored* line = items + at.offset + row * walk.strides[kLoops - 2];
        const float* values = from.items + row * from.stride;
        Int i = 0;
        for (; i + 4 * kLanes <= at.columns; i += 4 * kLanes) {
          Vec four[4];
          unroll<4>([&](auto v) CONVSERVE_LAMBDA { four[v] = load(values + i + v * kLanes); });
          store_four(line + i, four);
        }
        for (; i + kLanes <= at.columns; i += kLanes)
          store_rounded(line + i, load(values + i), kLanes);
        if (const int rest = lanes_of(at.columns - i))
          store_rounded(line + i, load(values + i, rest), rest);
      }
      if (walk.strides[kLoops - 1] == 1) return;
    }
    each_item(items, walk, at, [&](Stored& item, Int row, Int i) {
      const float x = static_cast<float>(value(row, i));
      if constexpr (std::is_same_v<Stored, float>) {
        item = x;
      } else {
        store_rounded(&item, splat(x), 1);
      }
    });
  });
}

template void read_rectangle(const Walk&, Rectangle, Rows<float>);
template void read_rectangle(const Walk&, Rectangle, Rows<Int>);
template void write_rectangle(const Walk&, Rectangle, Rows<const float>);
template void write_rectangle(const Walk&, Rectangle, Rows<const Int>);

}  // namespace convserve::CONVSERVE_ISA
