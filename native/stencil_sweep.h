// The stencil's inner loops: a band of output rows, one vector wide, swept from left to right.
//
// Lanes are neighbouring items of a row, so they are pixels in nchw and channels in nhwc. Each
// input vector is loaded once for all the band's rows that it lies under.
#pragma once

#include "kernel.h"

namespace convserve::CONVSERVE_ISA {

inline constexpr int kTallBand = kRegisters >= 32 ? 14 : 7, kShortBand = (kTallBand + 1) / 2;

// A longer running sum would miss fp32-strict.
inline constexpr Int kLongestSum = 512;

// What the bands of one box have in common. Positions are items, counted from a line's pointer.
struct Sweep {
  Int runs, run_step, out_run_step;  // a run is `count` outputs that lie side by side
  Int count;
  Int passes;          // over the filter's width; see `sweep`
  Int taps, tap_step;  // across the filter
  Int begin, end;      // the line's real items; the rest is padding
  Int period;          // after this many items the weights repeat
  Int weight_pitch;
  float low, high;
};

// weights  the bias, then [pass][tap across][tap down]; each is `weight_pitch` floats
// lines    [pass][line]: the input rows under the band
// outputs  the band's rows
using SweepFunction = void (*)(const Sweep&, const float* weights, const float* const* lines,
                               float* const* outputs);

template <int Spread>
CONVSERVE_INLINE Vec load_spread(const float* p) {
  if constexpr (Spread == 1) {
    return load(p);
  } else {
    return evens(load(p), load(p + kLanes));
  }
}

// Clearing the bits, unlike multiplying by zero, also stops a neighbouring row's NaN.
template <int Spread>
CONVSERVE_INLINE IntVec lanes_within(Int begin, Int end) {
  IntVec position{};
  unroll<kLanes>([&](auto i) CONVSERVE_LAMBDA { position[i.value] = i * Spread; });
  return (position >= static_cast<int>(max(begin, 0))) &
         (position < static_cast<int>(min(end, kLanes * Spread)));
}

// One column of the filter.
template <int Height, int Stride, int Rows, class Load>
CONVSERVE_INLINE void add_column(Vec (&sums)[Rows], const float* weights, Int pitch, Load line) {
  Vec column[Height];
  unroll<Height>([&](auto i) CONVSERVE_LAMBDA { column[i] = load(weights + i * pitch); });
  unroll<(Rows - 1) * Stride + Height>([&](auto j) CONVSERVE_LAMBDA {
    const Vec x = line(j);
    unroll<Height>([&](auto i) CONVSERVE_LAMBDA {
      constexpr int above = decltype(j)::value - i, row = above / Stride;
      if constexpr (above >= 0 && above % Stride == 0 && row < Rows) {
        sums[row] = mul_add(x, column[i], sums[row]);
      }
    });
  });
}

// All columns. A load at the edge runs less than `Spread` vectors past the line's real items.
template <int Height, int Stride, int Spread, int Rows>
CONVSERVE_INLINE void add_pass(Vec (&sums)[Rows], const Sweep& s, const float*& weights,
                               const float* const* lines, Int at) {
  for (Int tap = s.taps; tap > 0; --tap, at += s.tap_step, weights += Height * s.weight_pitch) {
    asm("" : "+r"(lines));  // or the pointers are hoisted, only to be spilled
    if (at >= s.begin && at + kLanes * Spread <= s.end) [[likely]] {
      add_column<Height, Stride>(sums, weights, s.weight_pitch, [&](int j) CONVSERVE_LAMBDA {
        return load_spread<Spread>(lines[j] + at);
      });
    } else if (at + kLanes * Spread > s.begin && at < s.end) {
      const IntVec mask = lanes_within<Spread>(s.begin - at, s.end - at);
      add_column<Height, Stride>(sums, weights, s.weight_pitch, [&](int j) CONVSERVE_LAMBDA {
        return (Vec)((IntVec)load_spread<Spread>(lines[j] + at) & mask);
      });
    }
  }
}

// A pass takes `Height` rows of the filter, for one input channel; outputs lie `Stride` lines and
// `Spread` items apart. With a Height of 1 it takes any filter, and sums in blocks.
template <int Height, int Stride, int Spread, int Rows>
void sweep(const Sweep& s, const float* weights, const float* const* lines, float* const* outputs) {
  constexpr int kLines = (Rows - 1) * Stride + Height;
  const Int advance = s.period > kLanes ? kLanes : kLanes % static_cast<int>(s.period);
  for (Int run = 0; run < s.runs; ++run) {
    for (Int x = 0, phase = 0; x < s.count; x += kLanes) {
      const Int at = run * s.run_step + x * Spread, out = run * s.out_run_step + x;
      const float* weight = weights + phase + s.weight_pitch;
      Vec sums[Rows];
      unroll<Rows>([&](auto r) CONVSERVE_LAMBDA { sums[r] = load(weights + phase); });
      Vec blocks[Rows];
      bool blocked = false;
      for (Int pass = 0, terms = 0; pass < s.passes; ++pass, terms += s.taps) {
        if (Height == 1 && terms + s.taps > kLongestSum) [[unlikely]] {
          unroll<Rows>([&](auto r) CONVSERVE_LAMBDA {
            blocks[r] = blocked ? blocks[r] + sums[r] : sums[r];
            sums[r] = zero();
          });
          asm("" : : "r"(blocks) : "memory");  // they stay out of the registers
          blocked = true;
          terms = 0;
        }
        add_pass<Height, Stride, Spread>(sums, s, weight, lines + pass * kLines, at);
      }
      if (blocked) unroll<Rows>([&](auto r) CONVSERVE_LAMBDA { sums[r] += blocks[r]; });
      const Vec low = splat(s.low), high = splat(s.high);
      unroll<Rows>([&](auto r) CONVSERVE_LAMBDA { sums[r] = clamp(sums[r], low, high); });
      if (const int count = lanes_of(s.count - x); count == kLanes) [[likely]] {
        unroll<Rows>([&](auto r) CONVSERVE_LAMBDA { store(outputs[r] + out, sums[r]); });
      } else {
        unroll<Rows>([&](auto r) CONVSERVE_LAMBDA { store(outputs[r] + out, sums[r], count); });
      }
      phase += advance;
      if (phase >= s.period) phase -= s.period;
    }
  }
}

struct SweepForm {
  Int height, stride, spread;
  SweepFunction tall, brief;
};

// The unrolled form for a filter of this height, or else the general one, whose height is 1.
const SweepForm& sweep_form(Int height, Int stride, Int spread);

}  // namespace convserve::CONVSERVE_ISA
