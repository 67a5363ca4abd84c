// Pooling and resizing of codes in nhwc. A task makes some channels of one output row.
#include "common/tensor.h"
#include "int8/rows.h"

namespace convserve::CONVSERVE_ISA {
namespace {

constexpr Int kSlice = 256;  // channels in a task

struct Images {
  View src, dst;
  Int channels, out_height, out_width;
  const Coding* coding;  // null where codes only move
  CONVSERVE_FIELDS(src, dst, channels, out_height, out_width, coding)
};

struct Row {
  const Code* from;  // the image
  Code* to;
  Int y, channels;

  Row(const Images& a, Int index) {
    const Int slices = ceil_div(a.channels, kSlice), first = index % slices * kSlice;
    const Int image = index / slices / a.out_height;
    y = index / slices % a.out_height;
    channels = min(kSlice, a.channels - first);
    from = static_cast<const Code*>(a.src.data) + image * a.src.image + first;
    to = static_cast<Code*>(a.dst.data) + image * a.dst.image + y * a.dst.row + first;
  }
};

// `steps` is in steps of the input, from its zero point.
CONVSERVE_INLINE void store_rescaled(Code* to, Vec steps, const Coding& coding, int lanes) {
  store_steps(to, steps * splat(coding.factors[0]), coding, lanes);
}

struct Pooling {
  Images images;
  Axis y, x;
  Int below, right;  // how much of the padding after the image an average counts
  Int count_padding;
  CONVSERVE_FIELDS(images, y, x, below, right, count_padding)
};

// The taps of one window that lie inside the input.
struct Taps {
  Int first, count, divisor;

  Taps(const Axis& axis, Int output, Int after, bool count_padding) {
    const Int start = output * axis.stride - axis.pad;
    const auto before = [&](Int limit) {
      const Int room = max(0, limit - start);
      return min(axis.taps, axis.dilation == 1 ? room : ceil_div(room, axis.dilation));
    };
    const Int skipped = before(0);
    count = before(axis.size) - skipped;
    first = count ? start + skipped * axis.dilation : 0;
    divisor = count_padding ? before(axis.size + after) : count;
  }
};

template <bool Max>
void pool(const Pooling& a, Task task) {
  const Row row(a.images, task.index);
  const View& src = a.images.src;
  const Int down = a.y.dilation * src.row, across = a.x.dilation * src.column;
  const Taps rows(a.y, row.y, a.below, a.count_padding);
  for (Int x = 0; x < a.images.out_width; ++x) {
    const Taps columns(a.x, x, a.right, a.count_padding);
    const Code* from = row.from + rows.first * src.row + columns.first * src.column;
    Code* to = row.to + x * a.images.dst.column;
    const auto each_tap = [&](Int channel, auto body) CONVSERVE_LAMBDA {
      for (Int i = 0; i < rows.count; ++i) {
        for (Int j = 0; j < columns.count; ++j) body(from + channel + i * down + j * across);
      }
    };
    if constexpr (Max) {
      in_pieces<4 * kBytes>(row.channels, [&](auto size, Int channel) CONVSERVE_LAMBDA {
        constexpr int bytes = min(size.value, kBytes), parts = size.value / bytes;
        using Part = typename VectorOf<Code, bytes>::Type;
        Part largest[parts] = {};
        each_tap(channel, [&](const Code* p) CONVSERVE_LAMBDA {
          unroll<parts>([&](auto i) CONVSERVE_LAMBDA {
            const Part v = load_as<Part>(p + i * bytes), old = largest[i];
            largest[i] = v > old ? v : old;
          });
        });
        unroll<parts>([&](auto i)
                          CONVSERVE_LAMBDA { store_as(to + channel + i * bytes, largest[i]); });
      });
    } else {
      const Coding& coding = *a.images.coding;
      const auto zeros = static_cast<std::uint32_t>(rows.count * columns.count * coding.zeros[0]);
      const Vec divisor = splat(static_cast<float>(max(1, rows.divisor * columns.divisor)));
      for (Int channel = 0; channel < row.channels; channel += kLanes) {
        const int lanes = lanes_of(row.channels - channel);
        Sums sum{};
        if (lanes == kLanes) {
          each_tap(channel, [&](const Code* p) CONVSERVE_LAMBDA { sum += widen_to_sums(p); });
        } else {
          each_tap(channel, [&](const Code* p) { sum += round_to_sums(load(p, lanes)); });
        }
        store_rescaled(to + channel, to_floats(sum - zeros) / divisor, coding, lanes);
      }
    }
  }
}

// For each output on an axis: its one or two sources, and the share of each.
struct Neighbours {
  const std::int32_t* sources;
  const float* shares;
  CONVSERVE_FIELDS(sources, shares)
};

struct Resizing {
  Images images;
  Neighbours rows, columns;
  CONVSERVE_FIELDS(images, rows, columns)
};

template <bool Bilinear>
void resize(const Resizing& a, Task task) {
  const Row row(a.images, task.index);
  const View& src = a.images.src;
  constexpr int kTaps = 1 + Bilinear;
  const Code* upper = row.from + a.rows.sources[kTaps * row.y] * src.row;
  const Code* lower = row.from + a.rows.sources[kTaps * row.y + Bilinear] * src.row;
  for (Int x = 0; x < a.images.out_width; ++x) {
    const Int left = a.columns.sources[kTaps * x] * src.column;
    const Int right = a.columns.sources[kTaps * x + Bilinear] * src.column;
    Code* to = row.to + x * a.images.dst.column;
    if constexpr (!Bilinear) copy_codes(upper + left, to, row.channels);
    for (Int c = 0; Bilinear && c < row.channels; c += kLanes) {
      const int lanes = lanes_of(row.channels - c);
      const auto along = [&](const Code* line) CONVSERVE_LAMBDA {
        const Vec first = load(line + left + c, lanes);
        return first + (load(line + right + c, lanes) - first) * splat(a.columns.shares[2 * x + 1]);
      };
      const Vec top = along(upper),
                v = top + (along(lower) - top) * splat(a.rows.shares[2 * row.y + 1]);
      const Coding& coding = *a.images.coding;
      store_rescaled(to + c, v - splat(static_cast<float>(coding.zeros[0])), coding, lanes);
    }
  }
}

CONVSERVE_FIGURES("int8_slice", kSlice);
CONVSERVE_KERNEL("int8_max_pool", pool<true>);
CONVSERVE_KERNEL("int8_average_pool", pool<false>);
CONVSERVE_KERNEL("int8_nearest", resize<false>);
CONVSERVE_KERNEL("int8_bilinear", resize<true>);

}  // namespace
}  // namespace convserve::CONVSERVE_ISA
