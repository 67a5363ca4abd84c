// The two passes of a filter that is a sum of columns times rows, in any kind of arithmetic.
#pragma once

#include "filter/strip.h"

namespace convserve::CONVSERVE_ISA::filter {

inline constexpr int kBand = 4;                         // rows that share the input's loads
inline constexpr int kDown = kRegisters >= 32 ? 4 : 2;  // vectors of each
inline constexpr int kAcross = 8;
// Which pass asks for the next band's input. With 16 lanes the pass across is too short to wait for
// that and for its own output.
inline constexpr bool kDownPrefetches = kLanes == 16;

template <class Kind>
inline constexpr Int kBlock = kAcross * Kind::kCount;

// Each input row is added to every output row whose window holds it. No weight is padded with
// zeros, which would spread a NaN. `Taps` is 0 for any number.
template <class Kind, int Rows, int Vectors, int Taps, class Item>
__attribute__((noinline)) void down(const Run& run, Int top, const typename Kind::Weight* weights,
                                    Int any_taps, typename Kind::Value* lines, Int pitch) {
  using Vector = typename Kind::Vector;
  const Int taps = Taps ? Taps : any_taps;
  CONVSERVE_EXPECT(taps >= Rows - 1);
  const void* const* const rows = run.rows + top;
  lines += run.place;
  Vector held[Taps + 1];
  unroll<Taps>([&](auto i) CONVSERVE_LAMBDA { held[i] = Kind::repeat(weights[i]); });
  each_block<Kind, Vectors, Item>(run, [&](Int at, auto read) CONVSERVE_LAMBDA {
    Vector sums[Rows][Vectors] = {};
    for (int r = 0; kDownPrefetches && Rows > 1 && r < Rows; ++r) {
      prefetch_items(static_cast<const Item*>(rows[taps - 1 + Rows + r]), at,
                     Vectors * Kind::kCount);
    }
    const auto add = [&](Int row, auto first, auto last) CONVSERVE_LAMBDA {
      const auto* weight = weights + row;
      if (!Taps) asm volatile("" : "+r"(weight));  // or weights are carried over, and spilled
      Vector x[Vectors];
      unroll<Vectors>([&](auto v) CONVSERVE_LAMBDA { x[v] = read(rows[row], v); });
      unroll<last + 1 - first>([&](auto i) CONVSERVE_LAMBDA {
        constexpr int r = first + i;
        const Vector w = Taps ? held[row - r] : Kind::repeat(weight[-r]);
        unroll<Vectors>(
            [&](auto v) CONVSERVE_LAMBDA { sums[r][v] = Kind::add_product(x[v], w, sums[r][v]); });
      });
    };
    constexpr Constant<Rows - 1> kLast;
    unroll<kLast>([&](auto i) CONVSERVE_LAMBDA { add(i, Constant<0>{}, i); });
    if constexpr (Taps) {
      unroll<Taps - kLast>([&](auto i) CONVSERVE_LAMBDA { add(kLast + i, Constant<0>{}, kLast); });
    } else {
      for (Int row = kLast; row < taps; ++row) add(row, Constant<0>{}, kLast);
    }
    unroll<kLast>([&](auto i) CONVSERVE_LAMBDA { add(taps + i, Constant<i + 1>{}, kLast); });
    unroll<Rows>([&](auto r) CONVSERVE_LAMBDA {
      unroll<Vectors>([&](auto v) CONVSERVE_LAMBDA {
        store_as(lines + r * pitch + at + v * Kind::kCount, sums[r][v]);
      });
    });
  });
}

// The pass down for a band, or for one row.
template <class Kind, class Item>
auto down_pass(Int rows, Int taps) {
  if (rows == 1) return down<Kind, 1, 4, 0, Item>;
  if constexpr (std::is_same_v<Item, float> || std::is_same_v<Item, std::uint8_t>) {
    if (taps == 3) return down<Kind, kBand, kDown, 3, Item>;
    if (taps == 5) return down<Kind, kBand, kDown, 5, Item>;
  }
  return down<Kind, kBand, kDown, 0, Item>;
}

template <class Kind>
struct Row {
  const typename Kind::Weight* weights;
  Int rank, taps, pixel;
  Int term_step;  // between the lines of one output row
  Int count;      // at least a block
  Int ahead;      // items from an output to the one that the next band writes
  // While it computes, the pass across asks for one of the next band's input rows.
  const char* coming;
  Int coming_item_bytes;
};

// Calls finish(out + at, sums) for each block. With a `Mirror` of 1 or -1, taps that face each
// other have weights that are equal or opposite, and share a multiplication.
template <class Kind, int Mirror, class Item, class Finish>
CONVSERVE_INLINE void across(const Row<Kind> row, const typename Kind::Value* line,
                             typename Kind::Vector start, Item* out, Finish finish) {
  using Vector = typename Kind::Vector;
  const auto each = [](auto body) CONVSERVE_LAMBDA { unroll<kAcross>(body); };
  for (Int next = 0; next < row.count; next += kBlock<Kind>) {
    const Int at = min(next, row.count - kBlock<Kind>);
    Vector sums[kAcross];
    each([&](int v) CONVSERVE_LAMBDA { sums[v] = start; });
    for (Int term = 0; term < row.rank; ++term) {
      const auto* weight = row.weights + term * row.taps;
      const auto *near = line + term * row.term_step + at, *far = near + (row.taps - 1) * row.pixel;
      const auto read = [](const auto* p, int v)
                            CONVSERVE_LAMBDA { return load_as<Vector>(p + v * Kind::kCount); };
      for (; Mirror && near < far; near += row.pixel, far -= row.pixel) {
        each([&, w = Kind::repeat(*weight++)](int v) CONVSERVE_LAMBDA {
          const Vector x = read(near, v), y = read(far, v);
          sums[v] = Kind::add_product(Mirror > 0 ? x + y : x - y, w, sums[v]);
        });
      }
      // An opposite row's middle tap is zero, which matters only if it meets a NaN.
      if (Mirror < 0 && std::is_integral_v<typename Kind::Value>) continue;
      for (; near <= far; near += row.pixel) {
        each([&, w = Kind::repeat(*weight++)](int v)
                 CONVSERVE_LAMBDA { sums[v] = Kind::add_product(read(near, v), w, sums[v]); });
      }
    }
    prefetch_items(row.coming, at * row.coming_item_bytes, kBlock<Kind> * row.coming_item_bytes);
    prefetch_items<true>(out, at + row.ahead, kBlock<Kind>);
    finish(out + at, sums);
  }
}

template <class Body>
CONVSERVE_INLINE void with_mirror(Int mirror, Body&& body) {
  mirror > 0 ? body(Constant<1>{}) : mirror < 0 ? body(Constant<-1>{}) : body(Constant<0>{});
}

// One task's box, and its lines.
template <class Kind>
class Bands {
 public:
  using Value = typename Kind::Value;

  Bands(const Boxes& boxes, Int rank, Scratch& scratch, Int task = 0)
      : box(boxes.box(task)),
        count(box.columns * boxes.pixel),
        boxes_(boxes),
        strip_(boxes, box, 2 * kBand, scratch),
        rank_(rank),
        pitch_(odd_lines(strip_.length + kBlock<Kind>) * sizeof(float) / sizeof(Value)),
        lines_(scratch.take<Value>(rank * kBand * pitch_)),
        sums_(take_with_slack<float>(scratch, max(boxes.columns * boxes.pixel, kBlock<Kind>))) {}

  void start() {
    strip_.cut();
    // A block then reads past the box's columns.
    if (count < kBlock<Kind>) __builtin_memset(lines_, 0, rank_ * kBand * pitch_ * sizeof(Value));
  }

  // `pass` is a `down_pass` for a number of rows. Calls write(row, line, out) for each output row.
  // Unless it is `direct`, `out` is scratch, and amend(y, sums) is called before the epilogue.
  template <class Pass, class Write, class Amend>
  CONVSERVE_INLINE void filter(Int image, Int channel, const typename Kind::Weight* columns,
                               const typename Kind::Weight* weights, bool direct, Pass pass,
                               Write write, Amend amend) {
    const View& dst = boxes_.epilogue.dst;
    const Int taps = boxes_.geometry.y.taps, term_step = kBand * pitch_;
    direct = direct && boxes_.stores_sums() && count >= kBlock<Kind>;
    Row<Kind> row{.weights = weights,
                  .rank = rank_,
                  .taps = boxes_.geometry.x.taps,
                  .pixel = boxes_.pixel,
                  .term_step = term_step,
                  .count = max(count, kBlock<Kind>),
                  .ahead = direct && box.rows > 1 ? kBand * dst.row : 0,
                  .coming = nullptr,
                  .coming_item_bytes = 0};
    strip_.select(image, channel, 0);
    if (!kDownPrefetches && box.rows > 1 && strip_.begin() != strip_.end()) {
      with_items(boxes_.src.data, boxes_.src.dtype,
                 [&](auto* items) { row.coming_item_bytes = sizeof *items; });
    }
    for (Int top = 0, rows; top < box.rows; top += rows) {
      rows = box.rows - top >= kBand && taps >= kBand - 1 ? kBand : 1;
      for (Int term = 0; term < rank_; ++term) {
        for (const Run& run : strip_) {
          pass(rows)(run, top, columns + term * taps, taps, lines_ + term * term_step, pitch_);
        }
      }
      for (Int y = top; y < top + rows; ++y) {
        Value* line = lines_ + (y - top) * pitch_;
        for (Int term = 0; term < rank_; ++term) strip_.fill_margins(line + term * term_step, {});
        if (row.coming_item_bytes) {
          row.coming = static_cast<const char*>(strip_.begin()->rows[y + taps - 1 + kBand]);
        }
        const Int offset = boxes_.corner(image, channel, box) + y * dst.row;
        if (direct) {
          with_items(dst.data, dst.dtype,
                     [&](auto* items) { write(row, line + strip_.origin, items + offset); });
        } else {
          write(row, line + strip_.origin, sums_);
          amend(box.top + y, sums_);
          finish_run(boxes_.epilogue, sums_, offset, 1, count);
        }
      }
    }
  }

  Box box;
  Int count;  // items across the box

 private:
  const Boxes& boxes_;
  Strip strip_;
  Int rank_, pitch_;
  Value* lines_;
  float* sums_;
};

}  // namespace convserve::CONVSERVE_ISA::filter
