// The implicit GEMM of ../implicit.cpp in half arithmetic, for Armv8.2 and later.
//
// Products are summed in halves over a run of eight, a few runs are added in halves, and that
// total is gathered in floats. Each row of windows is scaled by a power of two into [1, 2), and
// the weights were scaled when packed, so that no half overflows and none that matters underflows.
//
// weight   [group][panel][depth, padded with zeros to whole runs][output in panel]
// bias     [group][panel][output in panel]
// task     (group, block of pixels, chunk of panels)
#include "gemm/multiply.h"
#include "gemm/windows_as_rows.h"

namespace convserve::CONVSERVE_ISA {
namespace {

using HalfVec = float16x8_t;

constexpr int kRun = 8;
constexpr Int kBlockDepth = 240;
constexpr int kVectors = kPanel / 8;

struct Scaling {
  float factor;  // undoes the weights' scaling
  float runs;    // how many may be added in halves
};

struct Arguments {
  GemmArguments gemm;  // its weights are halves
  const Scaling* scaling;
  CONVSERVE_FIELDS(gemm, scaling)
};

struct Buffers {
  Buffers(const Arguments& arguments, Scratch& scratch)
      : window_stride(arguments.gemm.window_stride()), sum_stride(arguments.gemm.sum_stride()) {
    const Int pixels = arguments.gemm.pixels(), rows = round_up(pixels, kTileRows);
    halves = scratch.take<float16_t>(rows * kBlockDepth);
    scales = scratch.take<float>(rows);
    sums = scratch.take<float>(rows * sum_stride);
    windows = scratch.take<float>(pixels * window_stride);
  }

  Int window_stride, sum_stride;
  float16_t* halves;
  float *scales, *sums, *windows;
};

// Writes whole runs of halves, and returns the power of two that they were divided by.
float narrow_row(const float* row, Int count, float16_t* halves) {
  const auto magnitude = [](Vec v) { return vreinterpretq_u32_f32(vabsq_f32(v)); };
  const Int whole = count / kRun * kRun;
  const int rest = static_cast<int>(count - whole);
  const Vec tail_low = load(row + whole, lanes_of(rest));
  const Vec tail_high = rest > kLanes ? load(row + whole + kLanes, rest - kLanes) : zero();
  uint32x4_t low = magnitude(tail_low), high = magnitude(tail_high);
  for (Int k = 0; k < whole; k += kRun) {
    low = vmaxq_u32(low, magnitude(load(row + k)));
    high = vmaxq_u32(high, magnitude(load(row + k + kLanes)));
  }
  // Within these exponents both the power and its inverse are normal floats.
  const Int exponent = min(max(vmaxvq_u32(vmaxq_u32(low, high)) >> 23, 1), 253);
  const auto power = [](Int biased) {
    return __builtin_bit_cast(float, std::int32_t(biased << 23));
  };
  const Vec inverse = splat(power(254 - exponent));
  const auto put = [&](Int k, Vec first, Vec second) {
    vst1q_f16(halves + k, vcvt_high_f16_f32(vcvt_f16_f32(first * inverse), second * inverse));
  };
  for (Int k = 0; k < whole; k += kRun) put(k, load(row + k), load(row + k + kLanes));
  if (rest) put(whole, tail_low, tail_high);
  return power(exponent);
}

// GCC compiles vfmaq_laneq_f16 to a broadcast and a plain FMA when the lane is used twice.
template <int Lane>
CONVSERVE_INLINE HalfVec mul_add_lane(HalfVec v, HalfVec scalars, HalfVec sum) {
  asm("fmla %0.8h, %1.8h, %2.h[%c3]" : "+w"(sum) : "w"(v), "x"(scalars), "n"(Lane));
  return sum;
}

struct HalfTile {
  template <class Body>
  CONVSERVE_INLINE void each(Body body) {
    unroll<kTileRows>([&](auto r) CONVSERVE_LAMBDA {
      unroll<kVectors>([&](auto v) CONVSERVE_LAMBDA { body(sum[r][v], r, v); });
    });
  }

  CONVSERVE_INLINE void multiply_run(const float16_t* rows, const float16_t* weight) {
    HalfVec x[kTileRows];
    unroll<kTileRows>([&](auto r) CONVSERVE_LAMBDA { x[r] = vld1q_f16(rows + r * kBlockDepth); });
    unroll<kRun>([&](auto k) CONVSERVE_LAMBDA {
      constexpr int kLane = decltype(k)::value;
      HalfVec w[kVectors];
      unroll<kVectors>([&](auto v)
                           CONVSERVE_LAMBDA { w[v] = vld1q_f16(weight + k * kPanel + v * 8); });
      each([&](HalfVec& it, int r, int v) CONVSERVE_LAMBDA {
        it = kLane ? mul_add_lane<kLane>(w[v], x[r], it) : vmulq_laneq_f16(w[v], x[r], 0);
      });
    });
  }

  CONVSERVE_INLINE void gather_into(float* sums, Int stride, const float* scales) {
    each([&](HalfVec& it, int r, int v) CONVSERVE_LAMBDA {
      float* to = sums + r * stride + v * 8;
      const Vec low = vfmaq_n_f32(load(to), vcvt_f32_f16(vget_low_f16(it)), scales[r]);
      const Vec high = vfmaq_n_f32(load(to + kLanes), vcvt_high_f32_f16(it), scales[r]);
      store(to, low);
      store(to + kLanes, high);
    });
  }

  HalfVec sum[kTileRows][kVectors];
};

__attribute__((noinline)) void half_tile(const float16_t* rows, const float16_t* weight, Int depth,
                                         Int span, const float* scales, float* sums, Int stride) {
  for (Int k = 0; k < depth;) {
    HalfTile total = {};
    for (const Int end = min(depth, k + span); k < end; k += kRun) {
      HalfTile run;
      run.multiply_run(rows + k, weight + k * kPanel);
      total.each([&](HalfVec& it, int r, int v) CONVSERVE_LAMBDA { it += run.sum[r][v]; });
    }
    total.gather_into(sums, stride, scales);
  }
}

class Part {
 public:
  Part(const Arguments& arguments, Int task, Scratch& scratch)
      : a_(arguments.gemm),
        g_(a_.geometry),
        scaling_(*arguments.scaling),
        part_(g_, task, a_.blocks, a_.chunks),
        rows_(round_up(part_.pixels.count, kTileRows)),
        b_(arguments, scratch) {
    CONVSERVE_EXPECT(a_.stages && a_.deepest_block >= kBlockDepth);
  }

  void run() {
    start_rows(part_, a_.bias, b_.sums, b_.sum_stride);
    const Int depth = g_.channels * g_.y.taps * g_.x.taps;
    const Int span = kRun * static_cast<Int>(scaling_.runs);
    for (Int k = 0; k < depth; k += kBlockDepth) {
      const Int count = min(kBlockDepth, depth - k);
      narrow_windows({k, count});
      for (Int column = 0; column < part_.channels.count; column += kPanel) {
        const float16_t* weight = reinterpret_cast<const float16_t*>(a_.weight) +
                                  (part_.packed_column + column) * round_up(depth, kRun) +
                                  k * kPanel;
        for (Int row = 0; row < rows_; row += kTileRows) {
          half_tile(b_.halves + row * kBlockDepth, weight, count, span, b_.scales + row,
                    b_.sums + row * b_.sum_stride + column, b_.sum_stride);
        }
      }
    }
    finish_rows(a_.epilogue, g_, part_.pixels, part_.channels, b_.sums, b_.sum_stride);
  }

 private:
  // The spare rows of the last tile are computed from whatever scratch held, and never read.
  void narrow_windows(Span depth) const {
    const float* rows = b_.windows;
    Int stride = b_.window_stride;
    if (stride) {
      gather_windows(a_.src, g_, part_.group, part_.pixels, depth, b_.windows, stride);
    } else {
      stride = a_.src.column;
      rows =
          a_.src.floats() + part_.pixels.first * stride + part_.group * g_.channels + depth.first;
    }
    for (Int row = 0; row < part_.pixels.count; ++row) {
      const float power =
          narrow_row(rows + row * stride, depth.count, b_.halves + row * kBlockDepth);
      b_.scales[row] = power * scaling_.factor;
    }
  }

  const GemmArguments& a_;
  const Geometry& g_;
  const Scaling& scaling_;
  GemmPart part_;
  Int rows_;
  const Buffers b_;
};

void gemm_fp16(const Arguments& arguments, Task task) {
  Scratch scratch(task);
  Part(arguments, task.index, scratch).run();
}

CONVSERVE_KERNEL("gemm_fp16", gemm_fp16, scratch_of<Buffers, Arguments>);
CONVSERVE_FIGURES("gemm_fp16_runs", kRun, kBlockDepth);

}  // namespace
}  // namespace convserve::CONVSERVE_ISA
