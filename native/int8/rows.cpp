#include "int8/rows.h"

namespace convserve::CONVSERVE_ISA {
namespace {

constexpr Int kGathered = 1024;  // bytes of short rows that are looked up together

void copy_rows(Rows<const Code> from, Rows<Code> to, Int rows, Int width) {
  for (Int row = 0; row < rows; ++row) {
    copy_codes(from.items + row * from.stride, to.items + row * to.stride, width);
  }
}

// `width` is at least kBytes. In place, it is a multiple of that.
__attribute__((noinline)) void look_up(Rows<const Code> from, Rows<Code> to, Int rows, Int width,
                                       const Code* entries) {
  with_table(entries, [&](const auto& table) CONVSERVE_LAMBDA {
    for (Int row = 0; row < rows; ++row, from.items += from.stride, to.items += to.stride) {
      for (Int i = 0; i < width; i += kBytes) {
        const Int at = min(i, width - kBytes);
        store_as(to.items + at, table(load_as<Bytes>(from.items + at)));
      }
    }
  });
}

}  // namespace

void move_rows(Rows<const Code> from, Rows<Code> to, Int rows, Int width, const Code* table) {
  if (from.stride == width && to.stride == width) width *= std::exchange(rows, 1);
  if (!table) return copy_rows(from, to, rows, width);
  if (width % kBytes == 0 || width > 2 * kBytes) return look_up(from, to, rows, width, table);
  alignas(64) Code gathered[kGathered];
  for (Int row = 0, most = kGathered / width; row < rows; row += most) {
    const Int count = min(most, rows - row);
    copy_rows({from.items + row * from.stride, from.stride}, {gathered, width}, count, width);
    look_up({gathered, 0}, {gathered, 0}, 1, round_up(count * width, kBytes), table);
    copy_rows({gathered, width}, {to.items + row * to.stride, to.stride}, count, width);
  }
}

}  // namespace convserve::CONVSERVE_ISA
