// 8-bit pixels under a 3x3 or 5x5 column times a row of small whole numbers. The result is the sum
// as int16, such as Sobel's, or the weighted mean as bytes, such as a Gaussian's. That is so little
// arithmetic that both passes share one loop: it sums an input row across, into a ring of lines,
// and sums the ring down.
//
// column, row  their taps, as Wholes::Weight
// task         one box, which is whole rows of at least kEnd items
#include <initializer_list>

#include "filter/passes.h"

namespace convserve::CONVSERVE_ISA::filter {
namespace {

constexpr int kMostTaps = 5, kMostPixel = 4;
constexpr Int kWidth = 2 * Wholes::kCount;
constexpr Int kEnd = kWidth + (kMostTaps - 1) * kMostPixel;  // the items that a block may read
constexpr Int kAhead = 2048;  // items that are asked for before their use
CONVSERVE_FIGURES("small_separable", kWidth, kEnd, kMostPixel);

using Byte = std::uint8_t;

struct Arguments {
  Boxes boxes;
  const Wholes::Weight *column, *row;
  CONVSERVE_FIELDS(boxes, column, row)
};

// An input row with its padding. It holds only the row's two ends: the rest is read where it lies.
class PaddedRow {
 public:
  PaddedRow(const Boxes& boxes, Scratch& scratch)
      : boxes_(boxes),
        size_(boxes.geometry.x.size * boxes.pixel),
        before_(boxes.geometry.x.pad * boxes.pixel),
        margins_(reach(boxes.geometry.x, boxes.geometry.x.out_size) * boxes.pixel - size_),
        items_(scratch.take<Byte>(size_ + margins_)),
        zeros_(scratch.take<Byte>(size_)),
        sources_(scratch.take<Int>(margins_)) {}

  void start() {
    const Geometry& g = boxes_.geometry;
    if (g.padding == PaddingMode::zeros) __builtin_memset(zeros_, 0, size_);
    for (Int i = 0; i < margins_; ++i) {
      const Int x = padded_index(place(i) / boxes_.pixel - g.x.pad, g.x.size, g.padding);
      sources_[i] = x < 0 ? -1 : x * boxes_.pixel + i % boxes_.pixel;
    }
  }

  // Takes a row of the padded plane, and gives the one that it copies.
  CONVSERVE_INLINE const Byte* select(const Byte* plane, Int padded_y) {
    const Geometry& g = boxes_.geometry;
    const Int y = padded_index(padded_y - g.y.pad, g.y.size, g.padding);
    const Byte* row = y < 0 ? zeros_ : plane + y * boxes_.src.row;
    for (const Int at : {Int{0}, size_ - kEnd}) {
      __builtin_memcpy(items_ + before_ + at, row + at, kEnd);
    }
    for (Int i = 0; i < margins_; ++i) items_[place(i)] = sources_[i] < 0 ? 0 : row[sources_[i]];
    return row;
  }

  const Byte* items() const { return items_; }

 private:
  Int place(Int margin) const { return margin < before_ ? margin : margin + size_; }

  const Boxes& boxes_;
  Int size_, before_, margins_;
  Byte *items_, *zeros_;
  Int* sources_;  // for each item of the margins, its place in the row, or -1 for a zero
};

struct Buffers {
  Buffers(const Arguments& a, Scratch& scratch)
      : padded(a.boxes, scratch),
        pitch(2 * odd_lines(a.boxes.columns * a.boxes.pixel / 2 + 1)),
        ring(scratch.take<Wholes::Value>(a.boxes.geometry.y.taps * pitch)) {}

  PaddedRow padded;
  Int pitch;
  Wholes::Value* ring;
};

struct StoreSums {
  using Item = std::int16_t;
  CONVSERVE_INLINE void operator()(Item* to, Shorts a, Shorts b) const {
    store_as(to, a), store_as(to + Wholes::kCount, b);
  }
};

// Divides by the sum of the weights. Only a power of two leaves exact halves, which round to even.
template <bool PowerOfTwo>
struct StoreMeans {
  using Item = Byte;

  explicit StoreMeans(int divisor)
      : shift(31 - __builtin_clz(divisor)),
        half(splat_shorts(divisor / 2 - PowerOfTwo)),
        reciprocal(splat_shorts(((0x10000 << shift) + divisor - 1) / divisor)) {
    CONVSERVE_EXPECT(divisor > 1 && divisor <= (PowerOfTwo ? 256 : 128));
  }

  CONVSERVE_INLINE Shorts mean(Shorts sum) const {
    if (PowerOfTwo) return (sum + half + (sum >> shift & 1)) >> shift;
    return high_products(sum + half, reciprocal) >> shift;
  }

  CONVSERVE_INLINE void operator()(Item* to, Shorts a, Shorts b) const {
    store_as(to, joined_bytes(mean(a), mean(b)));
  }

  int shift;
  Shorts half, reciprocal;
};

// With a `Mirror` of 1 or -1, taps that face each other are equal or opposite, and the last is 1.
template <int Taps, int Mirror, class Read>
CONVSERVE_INLINE Shorts weighted_sum(const Shorts* weights, Read read) {
  Shorts sum{};
  unroll<Mirror ? (Taps + Mirror) / 2 : Taps>([&](auto i) CONVSERVE_LAMBDA {
    constexpr int kTap = Taps - 1 - i;
    Shorts term = read(kTap);
    if (Mirror && i < kTap) term = Mirror > 0 ? term + read(i) : term - read(i);
    sum += Mirror && i == 0 ? term : weights[kTap] * term;
  });
  return sum;
}

int mirror_of(const Wholes::Weight* taps, Int count) {
  const auto tap = [&](Int i) { return static_cast<std::int16_t>(taps[i]); };
  for (const int sign : {1, -1}) {
    Int same = 0;
    while (same < count && tap(same) == sign * tap(count - 1 - same)) ++same;
    if (same == count && tap(count - 1) == 1) return sign;
  }
  return 0;
}

template <int Taps, int Down, int Across, class Store>
__attribute__((noinline)) void filter_box(const Arguments& a, const Box& box, Buffers& buffers,
                                          const Byte* plane, Int corner, const Store store) {
  const Axis& x = a.boxes.geometry.x;
  const Int pixel = a.boxes.pixel, items = x.out_size * pixel, before = x.pad * pixel;
  // Blocks from `first` to `end` need no padding.
  const Int first = (before + kWidth - 1) / kWidth * kWidth;
  const Int end = max((before + (x.size - Taps + 1) * pixel) / kWidth * kWidth, first);
  Shorts column[Taps], row[Taps];
  Wholes::Value* lines[Taps];
  unroll<Taps>([&](auto i) CONVSERVE_LAMBDA {
    column[i] = Wholes::repeat(a.column[i]), row[i] = Wholes::repeat(a.row[i]);
    lines[i] = buffers.ring + i * buffers.pitch;
  });
  const View& dst = a.boxes.epilogue.dst;
  for (Int y = 1 - Taps; y < box.rows; ++y) {
    // Until the ring is full, results go to the first row, which is then written again.
    auto* out = static_cast<typename Store::Item*>(dst.data) + corner + max(y, 0) * dst.row;
    const auto sum = [&](const Byte* from, Int at) CONVSERVE_LAMBDA {
      const Shorts last = weighted_sum<Taps, Across>(
          row, [&](int i) CONVSERVE_LAMBDA { return widen(from + i * pixel); });
      store_as(lines[Taps - 1] + at, last);
      return weighted_sum<Taps, Down>(column, [&](int i) CONVSERVE_LAMBDA {
        return i == Taps - 1 ? last : load_as<Shorts>(lines[i] + at);
      });
    };
    const auto block = [&](const Byte* from, Int at) CONVSERVE_LAMBDA {
      const Shorts low = sum(from, at);
      store(out + at, low, sum(from + Wholes::kCount, at + Wholes::kCount));
    };
    const Byte* input = buffers.padded.select(plane, box.top + y + Taps - 1);
#pragma GCC unroll 2
    for (Int at = first; at < end; at += kWidth) {
      block(input + (at - before), at);
      prefetch_items(input, at + kAhead, kWidth);
      prefetch_items(out, at + kAhead, kWidth);
    }
    for (Int next = first ? 0 : end; next < items;) {
      const Int at = min(next, items - kWidth);
      block(buffers.padded.items() + at, at);
      next = next + kWidth == first ? end : next + kWidth;
    }
    Wholes::Value* const spent = lines[0];
    unroll<Taps - 1>([&](auto i) CONVSERVE_LAMBDA { lines[i] = lines[i + 1]; });
    lines[Taps - 1] = spent;
  }
}

int sum_of(const Wholes::Weight* taps, Int count) {
  int sum = 0;
  for (Int i = 0; i < count; ++i) sum += static_cast<std::int16_t>(taps[i]);
  return sum;
}

void small(const Arguments& a, Task task) {
  const Boxes& boxes = a.boxes;
  const Geometry& g = boxes.geometry;
  const View& src = boxes.src;
  const Box box = boxes.box(task.index);
  const Int taps = g.x.taps;
  CONVSERVE_EXPECT(src.dtype == Dtype::uint8 && boxes.stores_sums() && taps == g.y.taps);
  CONVSERVE_EXPECT(box.columns == g.x.out_size && boxes.pixel <= kMostPixel);
  CONVSERVE_EXPECT(min(box.columns, g.x.size) * boxes.pixel >= kEnd);
  Scratch scratch(task);
  Buffers buffers(a, scratch);
  buffers.padded.start();
  const auto run = [&]<class Store>(auto down, auto across, Store store) {
    const auto filter =
        taps == 3 ? filter_box<3, down, across, Store> : filter_box<5, down, across, Store>;
    boxes.each_plane(task.index, [&](Int image, Int channel) {
      const Int plane = image * src.image + channel * src.channel;
      filter(a, box, buffers, static_cast<const Byte*>(src.data) + plane,
             boxes.corner(image, channel, box), store);
    });
  };
  const int down = mirror_of(a.column, taps), across = mirror_of(a.row, taps);
  if (boxes.epilogue.dst.dtype == Dtype::int16) {
    return with_mirror(down, [&](auto one) {
      with_mirror(across, [&](auto other) { run(one, other, StoreSums{}); });
    });
  }
  const int divisor = sum_of(a.column, taps) * sum_of(a.row, taps);
  const auto run_means = [&](auto mirror) {
    divisor&(divisor - 1) ? run(mirror, mirror, StoreMeans<false>(divisor))
                          : run(mirror, mirror, StoreMeans<true>(divisor));
  };
  down > 0 && across > 0 ? run_means(Constant<1>{}) : run_means(Constant<0>{});
}

CONVSERVE_KERNEL("small_separable", small, scratch_of<Buffers, Arguments>);

}  // namespace
}  // namespace convserve::CONVSERVE_ISA::filter
