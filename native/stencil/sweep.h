// The stencil's inner loops: a band of output rows, one vector wide, swept from left to right.
//
// Lanes are neighbouring items of a row, so they are pixels in nchw and channels in nhwc. Each
// input vector is loaded once for all the band's rows that it lies under.
#pragma once

#include "common/kernel.h"

namespace convserve::CONVSERVE_ISA {

inline constexpr int kTallestBand = kRegisters >= 32 ? 14 : 7;

// A longer running sum would miss fp32-strict.
inline constexpr Int kLongestSum = 512;

// What the bands of one box have in common. Positions are items, counted from a row's first.
struct Sweep {
  Int runs, run_step, out_run_step;  // a run is `count` outputs that lie side by side
  Int count;
  Int origin;          // under the first output's first tap
  Int length;          // of a row; all else is padding
  Int passes;          // over the filter's width; see `sweep`
  Int taps, tap_step;  // across the filter
  Int period;          // after this many floats the weights start again
  float low, high;
};

// weights  for each vector of a run: the bias, then [pass][tap across][tap down], as vectors
// lines    [pass][line]: the input rows under the band
// outputs  the band's rows
using SweepFunction = void (*)(const Sweep&, const float* weights, const float* const* lines,
                               float* const* outputs);

template <int Spread>
CONVSERVE_INLINE Vec load_spread(const float* p) {
  if constexpr (Spread == 1) {
    return load(p);
  } else {
    return mixed_evens(load(p), load(p + kLanes));
  }
}

// Clearing the bits, unlike multiplying by zero, also stops a neighbouring row's NaN.
template <int Spread>
CONVSERVE_INLINE IntVec lanes_inside(Int at, Int length) {
  UnsignedVec lanes{};
  unroll<kLanes>([&](auto i) CONVSERVE_LAMBDA { lanes[i.value] = i; });
  if (Spread == 2) lanes = (UnsignedVec)mixed_evens((Vec)lanes, (Vec)(lanes + kLanes));
  asm volatile("" : "+r"(length));  // or its splat is hoisted, only to be spilled
  return lanes + static_cast<std::uint32_t>(at) < static_cast<std::uint32_t>(length);
}

// One column of the filter. The lines slide past the rows, so that no FMA waits for its neighbour.
template <int Height, int Stride, int Rows, class Load>
CONVSERVE_INLINE void add_column(Vec (&sums)[Rows], const float* weights, Load line) {
  unroll<Stride>([&](auto phase) CONVSERVE_LAMBDA {
    constexpr int kTaps = (Height - phase + Stride - 1) / Stride;
    Vec x[Rows + kTaps - 1];
    unroll<kTaps>([&](auto i) CONVSERVE_LAMBDA {
      const Vec weight = load(weights + (i * Stride + phase) * kLanes);
      unroll<Rows>([&](auto r) CONVSERVE_LAMBDA {
        if (i == 0 || r == Rows - 1) x[i + r] = line((i + r) * Stride + phase);
        sums[r] = mul_add(x[i + r], weight, sums[r]);
      });
    });
  });
}

// All columns. A load at the edge runs less than `Spread` vectors past the row.
template <int Height, int Stride, int Spread, int Rows>
CONVSERVE_INLINE void add_pass(Vec (&sums)[Rows], const Sweep& s, const float*& weights,
                               const float* const* lines, Int at) {
  const Int last_inside = s.length - kLanes * Spread;
  Int taps = s.taps;
  do {
    asm("" : "+r"(lines), "+r"(at));  // or addresses are hoisted, only to be spilled
    if (at >= 0 && at <= last_inside) [[likely]] {
      add_column<Height, Stride>(sums, weights, [&](int j) CONVSERVE_LAMBDA {
        return load_spread<Spread>(lines[j] + at);
      });
    } else if (at > -kLanes * Spread && at < s.length) {
      const IntVec mask = lanes_inside<Spread>(at, s.length);
      add_column<Height, Stride>(sums, weights, [&](int j) CONVSERVE_LAMBDA {
        return (Vec)((IntVec)load_spread<Spread>(lines[j] + at) & mask);
      });
    }
    at += s.tap_step;
    weights += Height * kLanes;
  } while (--taps);
}

// Adds the passes of a filter of any size in blocks, which keeps its rounding errors small.
template <int Spread, int Rows>
CONVSERVE_INLINE void add_blocks(Vec (&sums)[Rows], const Sweep& s, const float*& weights,
                                 const float* const* lines, Int at) {
  Vec blocks[Rows];
  bool blocked = false;
  for (Int pass = 0, terms = 0; pass < s.passes; ++pass, terms += s.taps, lines += Rows) {
    if (terms + s.taps > kLongestSum) [[unlikely]] {
      unroll<Rows>([&](auto r) CONVSERVE_LAMBDA {
        blocks[r] = blocked ? blocks[r] + sums[r] : sums[r];
        sums[r] = zero();
      });
      asm("" : : "r"(blocks) : "memory");  // they stay out of the registers
      blocked = true;
      terms = 0;
    }
    add_pass<1, 1, Spread>(sums, s, weights, lines, at);
  }
  if (blocked) unroll<Rows>([&](auto r) CONVSERVE_LAMBDA { sums[r] += blocks[r]; });
}

template <int Spread, int Rows>
CONVSERVE_INLINE void store_band(Vec (&sums)[Rows], const Sweep& s, float* const* outputs, Int at,
                                 Int remaining) {
  const auto each = [&](auto body) CONVSERVE_LAMBDA { unroll<Rows>(body); };
  if (Spread == 2) each([&](int r) CONVSERVE_LAMBDA { sums[r] = unmix(sums[r]); });
  // Each bound takes as long as a tap.
  if (s.low != -kInfinity) {
    each([&, low = splat(s.low)](int r) CONVSERVE_LAMBDA { sums[r] = at_least(sums[r], low); });
  }
  if (s.high != kInfinity) {
    each([&, high = splat(s.high)](int r) CONVSERVE_LAMBDA { sums[r] = at_most(sums[r], high); });
  }
  if (remaining >= kLanes) [[likely]] {
    each([&](int r) CONVSERVE_LAMBDA { store(outputs[r] + at, sums[r]); });
  } else {
    each([&](int r) CONVSERVE_LAMBDA { store(outputs[r] + at, sums[r], lanes_of(remaining)); });
  }
}

// A pass takes `Height` rows of the filter, for one input channel; outputs lie `Stride` lines and
// `Spread` items apart. With a Height of 1 it takes any filter.
template <int Height, int Stride, int Spread, int Rows>
void sweep(const Sweep& shared, const float* weights, const float* const* lines,
           float* const* outputs) {
  constexpr int kLines = (Rows - 1) * Stride + Height;
  const Sweep s = shared;
  for (Int run = 0; run < s.runs; ++run) {
    const float* weight = weights;
    Int at = s.origin + run * s.run_step, out = run * s.out_run_step;
    for (const Int end = out + s.count; out < end; out += kLanes, at += kLanes * Spread) {
      Vec sums[Rows];
      unroll<Rows>([&](auto r) CONVSERVE_LAMBDA { sums[r] = load(weight); });
      weight += kLanes;
      if constexpr (Height == 1) {
        add_blocks<Spread>(sums, s, weight, lines, at);
      } else {
        const float* const* pass = lines;
        do {
          add_pass<Height, Stride, Spread>(sums, s, weight, pass, at);
        } while ((pass += kLines) != lines + s.passes * kLines);
      }
      store_band<Spread>(sums, s, outputs, out, end - out);
      if (weight == weights + s.period) weight = weights;
    }
  }
}

struct Band {
  Int rows;
  SweepFunction sweep;
};

struct SweepForm {
  Int height, stride, spread;
  Band tall, brief;
};

// By its place among the figures "sweep_forms". Those with a height of 1 take any filter.
const SweepForm& sweep_form(Int index);

}  // namespace convserve::CONVSERVE_ISA
