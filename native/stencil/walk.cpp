// A 3x3 filter on one plane. Its weights stay in registers while it walks down a strip of columns,
// so every input row is loaded once. With so few taps that is worth a third of the time.
#include "stencil/walk.h"

namespace convserve::CONVSERVE_ISA {
namespace {

// Four-lane processors need two vectors side by side to keep their FMA units busy.
constexpr int kVectors = kLanes == 4 ? 2 : 1, kWidth = kVectors * kLanes;
constexpr float kZeroRow[2 * kWidth + 2] = {};

struct Filter {
  Vec bias, taps[3][3];  // across, then down
  Vec low, high;
};

// Hands out the input rows under a strip, from the top down.
template <int Stride, bool Edge>
class Lines {
 public:
  CONVSERVE_INLINE Lines(const Walk& w, Int at, Int length)
      : line_(w.image + w.top * w.in_row + at),
        y_(w.top),
        height_(w.height),
        step_(w.in_row),
        ahead_(w.rows * Stride * w.in_row) {
    each([&](auto v, auto tap) CONVSERVE_LAMBDA {
      masks_[v][tap] = lanes_inside<Stride>(at + v * kLanes * Stride + tap, length);
    });
  }

  // Calls body(vector, tap across, pixels) on the next row.
  template <class Body>
  CONVSERVE_INLINE void next(Body body) {
    const float* line = static_cast<std::size_t>(y_++) < height_ ? line_ : kZeroRow;
    __builtin_prefetch(line_ + ahead_);  // for the next walk
    line_ += step_;
    each([&](auto v, auto tap) CONVSERVE_LAMBDA {
      const float* p = line + v * kLanes * Stride;
      const Vec x = Stride == 2 && tap == 2 ? mixed_odds(load(p + 1), load(p + 1 + kLanes))
                                            : load_spread<Stride>(p + tap);
      body(v, tap, Edge ? (Vec)((IntVec)x & masks_[v][tap]) : x);
    });
  }

 private:
  template <class Body>
  static CONVSERVE_INLINE void each(Body body) {
    unroll<3>([&](auto tap) CONVSERVE_LAMBDA {
      unroll<kVectors>([&](auto v) CONVSERVE_LAMBDA { body(v, tap); });
    });
  }

  const float* line_;
  Int y_;
  std::size_t height_;
  Int step_, ahead_;
  IntVec masks_[kVectors][3];
};

template <int Stride, bool Edge>
CONVSERVE_INLINE void walk_strip(const Sweep& s, const Walk& w, const Filter& f, Int first) {
  Lines<Stride, Edge> lines(w, s.origin + first * Stride, s.length);
  Vec sums[3][kVectors];  // of the output row that is next to finish, and the two below it
  const auto add = [&](int row, int down, int v, int tap, Vec x) CONVSERVE_LAMBDA {
    sums[row][v] = mul_add(x, f.taps[tap][down], down + tap ? sums[row][v] : f.bias);
  };
  const auto add_middle = [&](int v, int tap, Vec x) CONVSERVE_LAMBDA {
    add(0, 1, v, tap, x);
    if (Stride == 1) add(1, 0, v, tap, x);
  };
  lines.next([&](int v, int tap, Vec x) CONVSERVE_LAMBDA { add(0, 0, v, tap, x); });
  if (Stride == 1) lines.next(add_middle);
  float* out = w.output + first;
  for (Int row = w.rows; row > 0; --row, out += w.out_row) {
    if (Stride == 2) lines.next(add_middle);
    lines.next([&](int v, int tap, Vec x) CONVSERVE_LAMBDA {
      add(0, 2, v, tap, x);
      if (Stride == 1) add(1, 1, v, tap, x);
      add(2 / Stride, 0, v, tap, x);
    });
    unroll<kVectors>([&](auto v) CONVSERVE_LAMBDA {
      const Vec done = clamp(Stride == 2 ? unmix(sums[0][v]) : sums[0][v], f.low, f.high);
      const int count = Edge ? lanes_of(s.count - first - v * kLanes) : kLanes;
      if (count > 0) store(out + v * kLanes, done, count);
      unroll<2 / Stride>([&](auto i) CONVSERVE_LAMBDA { sums[i][v] = sums[i + 1][v]; });
    });
  }
}

template <int Stride>
void walk_strips(const Sweep s, const Walk w, const float* weights) {
  Filter f;
  f.bias = load(weights);
  unroll<9>([&](auto i)
                CONVSERVE_LAMBDA { f.taps[i / 3][i % 3] = load(weights + (i + 1) * kLanes); });
  f.low = splat(s.low);
  f.high = splat(s.high);
  for (Int first = 0; first < s.count; first += kWidth) {
    const Int at = s.origin + first * Stride, last = at + (kWidth - 1) * Stride + 2;
    if (at >= 0 && last < s.length && first + kWidth <= s.count) {
      walk_strip<Stride, false>(s, w, f, first);
    } else {
      walk_strip<Stride, true>(s, w, f, first);
    }
  }
}

}  // namespace

void walk_3x3(const Sweep& sweep, const Walk& walk, const float* weights) {
  walk.stride == 1 ? walk_strips<1>(sweep, walk, weights) : walk_strips<2>(sweep, walk, weights);
}

}  // namespace convserve::CONVSERVE_ISA
