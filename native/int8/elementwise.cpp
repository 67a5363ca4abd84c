// Codes that are copied or looked up, and sums and products of two tensors of codes.
//
// piece  a rectangle of the two innermost loops, along the last of which all operands are dense
#include "int8/rows.h"
#include "ops/loops.h"

namespace convserve::CONVSERVE_ISA {
namespace {

struct Arguments {
  Loops loops;
  Walk dst, sources[2];
  const Coding* coding;
  Int mapped;
  CONVSERVE_FIELDS(loops, dst, sources, coding, mapped)

  const Code* table() const { return mapped ? coding->table : nullptr; }
};

template <class Item>
Rows<Item> rows_at(const Walk& walk, const Int (&index)[kLoops]) {
  return {static_cast<Item*>(walk.data) + walk.offset(index), walk.strides[kLoops - 2]};
}

void move(const Arguments& a, Task task) {
  a.loops.for_each_piece(task.index, [&](const Int(&index)[kLoops]) {
    move_rows(rows_at<const Code>(a.sources[0], index), rows_at<Code>(a.dst, index),
              a.loops.extent(index, kLoops - 2), a.loops.extent(index, kLoops - 1), a.table());
  });
}

// Each code less its zero point.
CONVSERVE_INLINE void load_centred(const Code* p, int zero, Sums (&to)[4]) {
#if defined(CONVSERVE_LANE_FMA)
  const uint8x16_t codes = vld1q_u8(p), zeros = vdupq_n_u8(static_cast<Code>(zero));
  const auto low = int16x8_t(vsubl_u8(vget_low_u8(codes), vget_low_u8(zeros)));
  const auto high = int16x8_t(vsubl_high_u8(codes, zeros));
  to[0] = Sums(vmovl_s16(vget_low_s16(low))), to[1] = Sums(vmovl_high_s16(low));
  to[2] = Sums(vmovl_s16(vget_low_s16(high))), to[3] = Sums(vmovl_high_s16(high));
#else
  unroll<4>([&](auto i) CONVSERVE_LAMBDA {
    to[i] = widen_to_sums(p + i * kLanes) - static_cast<std::uint32_t>(zero);
  });
#endif
}

// `width` is at least kBytes.
template <bool Multiply>
__attribute__((noinline)) void combine_rows(const Coding& coding, Rows<const Code> first,
                                            Rows<const Code> second, Rows<Code> to, Int rows,
                                            Int width) {
  const Vec scale = splat(coding.factors[0]), second_scale = splat(coding.factors[1]);
  const int zero = coding.zeros[0], second_zero = coding.zeros[1];
  const Shorts out_zero = splat_shorts(coding.out_zero);
  for (Int row = 0; row < rows; ++row) {
    for (Int i = 0; i < width; i += kBytes) {
      const Int at = min(i, width - kBytes);
      Sums x[4], y[4];
      load_centred(first.items + at, zero, x);
      load_centred(second.items + at, second_zero, y);
      unroll<4>([&](auto v) CONVSERVE_LAMBDA {
        const Vec a = to_floats(x[v]), b = to_floats(y[v]);
        x[v] = round_to_sums(Multiply ? a * b * scale : a * scale + b * second_scale);
      });
      store_as(to.items + at, narrow(x[0], x[1], x[2], x[3], out_zero));
    }
    first.items += first.stride, second.items += second.stride, to.items += to.stride;
  }
}

struct Buffers {
  Code* dense[3];

  Buffers(const Arguments& a, Scratch& scratch) {
    const Int size = round_up(a.loops.piece[kLoops - 2] * a.loops.piece[kLoops - 1], kBytes);
    for (Code*& it : dense) it = scratch.take<Code>(size);
  }
};

template <bool Multiply>
void combine(const Arguments& a, Task task) {
  Scratch scratch(task);
  const Buffers buffers(a, scratch);
  a.loops.for_each_piece(task.index, [&](const Int(&index)[kLoops]) {
    const Int rows = a.loops.extent(index, kLoops - 2), width = a.loops.extent(index, kLoops - 1);
    const auto first = rows_at<const Code>(a.sources[0], index);
    const auto second = rows_at<const Code>(a.sources[1], index);
    const auto to = rows_at<Code>(a.dst, index);
    Code* const result = buffers.dense[2];
    if (width < kBytes) {
      move_rows(first, {buffers.dense[0], width}, rows, width, nullptr);
      move_rows(second, {buffers.dense[1], width}, rows, width, nullptr);
      combine_rows<Multiply>(*a.coding, {buffers.dense[0], 0}, {buffers.dense[1], 0}, {result, 0},
                             1, round_up(rows * width, kBytes));
    } else {
      combine_rows<Multiply>(*a.coding, first, second, a.mapped ? Rows<Code>{result, width} : to,
                             rows, width);
      if (!a.mapped) return;
    }
    move_rows({result, width}, to, rows, width, a.table());
  });
}

CONVSERVE_KERNEL("int8_move", move);
CONVSERVE_KERNEL("int8_add", combine<false>, scratch_of<Buffers, Arguments>);
CONVSERVE_KERNEL("int8_multiply", combine<true>, scratch_of<Buffers, Arguments>);

}  // namespace
}  // namespace convserve::CONVSERVE_ISA
