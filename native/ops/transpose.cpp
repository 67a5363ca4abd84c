// A copy in which dst runs along the innermost loop and src along the one outside it.
//
// piece  a tile of those two loops
#include "ops/loops.h"

namespace convserve::CONVSERVE_ISA {
namespace {

struct Arguments {
  Loops loops;
  Walk dst, src;
  CONVSERVE_FIELDS(loops, dst, src)
};

// `Item` is the type of both tensors, or void for any types.
template <class Item>
CONVSERVE_INLINE void block(const Arguments& a, Int from, Int to, int rows, int columns) {
  const Int src_step = a.src.strides[kLoops - 1], dst_step = a.dst.strides[kLoops - 2];
  Vec values[kLanes];
  unroll<kLanes>([&](auto i) CONVSERVE_LAMBDA {
    const Int at = from + min(i, columns - 1) * src_step;
    if constexpr (!std::is_void_v<Item>) {
      const Item* p = static_cast<const Item*>(a.src.data) + at;
      values[i] = rows == kLanes ? load(p) : load(p, rows);
    } else {
      values[i] = load_items(a.src.data, a.src.dtype, at, rows);
    }
  });
  transpose(values);
  unroll<kLanes>([&](auto i) CONVSERVE_LAMBDA {
    if (i >= rows) return;
    if constexpr (!std::is_void_v<Item>) {
      store(static_cast<Item*>(a.dst.data) + to + i * dst_step, values[i], columns);
    } else {
      store_items(a.dst.data, a.dst.dtype, to + i * dst_step, values[i], columns);
    }
  });
}

template <class Item>
void transpose_tiles(const Arguments& a, Task task) {
  CONVSERVE_EXPECT(a.dst.strides[kLoops - 1] == 1 && a.src.strides[kLoops - 2] == 1);
  a.loops.for_each_piece(task.index, [&](const Int(&index)[kLoops]) {
    const Int rows = a.loops.extent(index, kLoops - 2), columns = a.loops.extent(index, kLoops - 1);
    const Int src = a.src.offset(index), dst = a.dst.offset(index);
    for (Int row = 0; row < rows; row += kLanes) {
      for (Int column = 0; column < columns; column += kLanes) {
        block<Item>(a, src + row + column * a.src.strides[kLoops - 1],
                    dst + column + row * a.dst.strides[kLoops - 2], lanes_of(rows - row),
                    lanes_of(columns - column));
      }
    }
  });
}

CONVSERVE_KERNEL("transpose_floats", transpose_tiles<float>);
CONVSERVE_KERNEL("transpose_bytes", transpose_tiles<std::uint8_t>);
CONVSERVE_KERNEL("transpose_items", transpose_tiles<void>);

}  // namespace
}  // namespace convserve::CONVSERVE_ISA
