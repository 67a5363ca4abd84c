// 8-bit pixels under a 3x3 or 5x5 column times a row of small whole numbers, such as Sobel's or
// Scharr's, as int16. That is too little arithmetic to pay for lines of sums, so this kernel walks
// down a block of columns with both passes in registers.
//
// column, row  their taps, as Wholes::Weight
// task         one box, which is whole rows of at least a block
#include <initializer_list>

#include "filter/passes.h"

namespace convserve::CONVSERVE_ISA::filter {
namespace {

constexpr int kVectors = 2, kMostTaps = 5, kMostPixel = 4;
constexpr Int kWidth = kVectors * Wholes::kCount, kRows = 14;
CONVSERVE_FIGURES("gradient", kWidth, kRows, kMostPixel);

using Byte = std::uint8_t;

struct Arguments {
  Boxes boxes;
  const Wholes::Weight *column, *row;
  Int mirror;
  CONVSERVE_FIELDS(boxes, column, row, mirror)
};

struct Band {
  const Byte* rows[kRows + kMostTaps];  // of the input
  Int count;                            // of the output's
};

// The input under a block at the image's left or right edge, with its padding.
struct Edge {
  void stage(const Boxes& boxes, const Band& from, Int first) {
    const Geometry& g = boxes.geometry;
    const Int pixel = boxes.pixel, rows = from.count + g.y.taps - 1;
    const Int end = first + kWidth + (g.x.taps - 1) * pixel;
    const Int low = min(max(first, 0), end), high = max(min(end, g.x.size * pixel), low);
    for (Int r = 0; r < rows; ++r) {
      band.rows[r] = bytes[r];
      __builtin_memcpy(bytes[r] + low - first, from.rows[r] + low, high - low);
    }
    const auto pad = [&](Int i) {
      const Int item = (i % pixel + pixel) % pixel;
      const Int x = padded_index((i - item) / pixel, g.x.size, g.padding);
      for (Int r = 0; r < rows; ++r)
        bytes[r][i - first] = x < 0 ? 0 : from.rows[r][x * pixel + item];
    };
    for (Int i = first; i < low; ++i) pad(i);
    for (Int i = high; i < end; ++i) pad(i);
  }

  Band band;
  Byte bytes[kRows + kMostTaps][kWidth + kMostTaps * kMostPixel];
};

// `Down` and `Across` are the column's and the row's mirrors; see `across`.
template <int Taps, int Down, int Across>
__attribute__((noinline)) void walk(const Arguments& a, const Band& band, std::int16_t* out) {
  const Axis& x = a.boxes.geometry.x;
  const Int pixel = a.boxes.pixel, items = x.out_size * pixel, step = a.boxes.epilogue.dst.row;
  const Int last_inside = (x.size - Taps + 1) * pixel - kWidth, count = band.count;
  Shorts column[Taps], row[Taps];
  // Three opposite taps have one weight, which joins those of the other pass.
  constexpr bool kRowJoins = Taps == 3 && Across < 0,
                 kColumnJoins = Taps == 3 && Down < 0 && !kRowJoins;
  const Shorts one = Shorts{} + 1;
  unroll<Taps>([&](auto i) CONVSERVE_LAMBDA {
    const Shorts down = Wholes::repeat(a.column[i]), across = Wholes::repeat(a.row[i]);
    column[i] = kColumnJoins ? one : kRowJoins ? down * Wholes::repeat(a.row[0]) : down;
    row[i] = kRowJoins ? one : kColumnJoins ? across * Wholes::repeat(a.column[0]) : across;
  });
  const auto sum_across = [&](const Byte* p) CONVSERVE_LAMBDA {
    Shorts sum{};
    unroll<Across ? (Taps + Across) / 2 : Taps>([&](auto i) CONVSERVE_LAMBDA {
      const Shorts near = widen(p + i * pixel), far = widen(p + (Taps - 1 - i) * pixel);
      sum += row[i] * (!Across || i == Taps / 2 ? near : Across > 0 ? near + far : near - far);
    });
    return sum;
  };
  const auto weighted = [&](Shorts sum, int tap) CONVSERVE_LAMBDA {
    if (Down < 0 && tap == Taps / 2) return Shorts{};
    if (!Down || tap <= Taps / 2) return column[tap] * sum;
    return Down > 0 ? column[Taps - 1 - tap] * sum : -(column[Taps - 1 - tap] * sum);
  };
  // The next band is asked for in order of address: memory is slow to serve a walk down columns.
  const Byte* const coming = band.rows[count + Taps - 2] + a.boxes.src.row;
  Int asked = 0;
  Edge edge;
  for (Int next = 0; next < items; next += kWidth) {
    const Int at = min(next, items - kWidth);
    Int first = at - x.pad * pixel;
    const Byte* const* rows = band.rows;
    if (first < 0 || first > last_inside) {
      edge.stage(a.boxes, band, first);
      rows = edge.band.rows, first = 0;
    }
    Shorts open[Taps][kVectors] = {};  // the sums of the windows that hold the current row
    const auto add = [&](const Byte* p) CONVSERVE_LAMBDA {
      unroll<kVectors>([&](auto v) CONVSERVE_LAMBDA {
        const Shorts sum = sum_across(p + v * Wholes::kCount);
        unroll<Taps - 1>([&](auto i) CONVSERVE_LAMBDA {
          open[i][v] = open[i + 1][v] + weighted(sum, Taps - 1 - i);
        });
        open[Taps - 1][v] = weighted(sum, 0);
      });
    };
    unroll<Taps - 1>([&](auto i) CONVSERVE_LAMBDA { add(rows[i] + first); });
    std::int16_t* to = out + at;
#pragma GCC unroll 2
    for (Int i = 0; i < count; ++i, to += step) {
      add(rows[i + Taps - 1] + first);
      prefetch_items(coming, asked, kWidth);
      prefetch_items(out + count * step, asked, kWidth);
      asked += kWidth;
      unroll<kVectors>([&](auto v)
                           CONVSERVE_LAMBDA { store_as(to + v * Wholes::kCount, open[0][v]); });
    }
  }
}

Int mirror_of(const Wholes::Weight* taps, Int count) {
  for (const Int sign : {1, -1}) {
    Int same = 0;
    const auto tap = [&](Int i) { return static_cast<std::int16_t>(taps[i]); };
    while (same < count && tap(same) == sign * tap(count - 1 - same)) ++same;
    if (same == count) return sign;
  }
  return 0;
}

struct Zeros {
  Zeros(const Arguments& a, Scratch& scratch)
      : count(a.boxes.geometry.x.size * a.boxes.pixel), row(scratch.take<Byte>(count)) {}

  Int count;
  Byte* row;
};

void gradient(const Arguments& a, Task task) {
  const Boxes& boxes = a.boxes;
  const Geometry& g = boxes.geometry;
  const View &src = boxes.src, &dst = boxes.epilogue.dst;
  const Box box = boxes.box(task.index);
  CONVSERVE_EXPECT(src.dtype == Dtype::uint8 && dst.dtype == Dtype::int16 && boxes.stores_sums());
  CONVSERVE_EXPECT(box.columns == g.x.out_size && box.columns * boxes.pixel >= kWidth);
  CONVSERVE_EXPECT(boxes.pixel <= kMostPixel && g.x.taps == g.y.taps);
  Scratch scratch(task);
  const Zeros zeros(a, scratch);
  if (g.padding == PaddingMode::zeros) __builtin_memset(zeros.row, 0, zeros.count);
  decltype(&walk<3, 0, 0>) walk_band = nullptr;
  with_mirror(mirror_of(a.column, g.y.taps), [&](auto down) {
    with_mirror(a.mirror, [&](auto across) {
      walk_band = g.x.taps == 3 ? walk<3, down.value, across> : walk<5, down.value, across>;
    });
  });
  boxes.each_plane(task.index, [&](Int image, Int channel) {
    const Byte* plane =
        static_cast<const Byte*>(src.data) + image * src.image + channel * src.channel;
    auto* out = static_cast<std::int16_t*>(dst.data) + boxes.corner(image, channel, box);
    for (Int top = 0; top < box.rows; top += kRows) {
      Band band;
      band.count = min(kRows, box.rows - top);
      for (Int r = 0; r < band.count + g.y.taps - 1; ++r) {
        const Int y = padded_index(box.top + top + r - g.y.pad, g.y.size, g.padding);
        band.rows[r] = y < 0 ? zeros.row : plane + y * src.row;
      }
      walk_band(a, band, out + top * dst.row);
    }
  });
}

CONVSERVE_KERNEL("gradient", gradient, scratch_of<Zeros, Arguments>);

}  // namespace
}  // namespace convserve::CONVSERVE_ISA::filter
