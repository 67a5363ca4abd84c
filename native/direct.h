// Staging, register tiles and the sharing of work for convolutions with few input channels.
#pragma once

#include "window.h"

namespace convserve::CONVSERVE_ISA {

// For nchw output the lanes are pixels, and for nhwc they are output channels.
inline constexpr int kPlanarOutputs = kRegisters / 4, kPlanarVectors = 3;
inline constexpr int kInterleavedPixels = kRegisters * 3 / 8, kInterleavedVectors = 2;
inline constexpr int kInterleavedOutputs = kInterleavedVectors * kLanes;

template <int Rows, int Vectors>
CONVSERVE_INLINE void add_products(Vec (&sums)[Rows][Vectors], const float* scalars,
                                   const Vec (&vectors)[Vectors]) {
  const Scalars<Rows> factors(scalars);
  unroll<Rows>([&](auto r) CONVSERVE_LAMBDA {
    unroll<Vectors>([&](auto v) CONVSERVE_LAMBDA {
      sums[r][v] = factors.template mul_add<decltype(r)::value>(vectors[v], sums[r][v]);
    });
  });
}

CONVSERVE_INLINE void multiply_planar(Vec (&sums)[kPlanarOutputs][kPlanarVectors], Int taps,
                                      const std::int32_t* offsets,
                                      const float* const (&pixels)[kPlanarVectors],
                                      const float* weight) {
  const std::int32_t* end = offsets + taps;
  do {
    Vec x[kPlanarVectors];
    unroll<kPlanarVectors>([&](auto v) CONVSERVE_LAMBDA { x[v] = load(pixels[v] + *offsets); });
    add_products(sums, weight, x);
    weight += kPlanarOutputs;
  } while (++offsets != end);
}

CONVSERVE_INLINE void multiply_interleaved(Vec (&sums)[kInterleavedPixels][kInterleavedVectors],
                                           Int taps, const std::int32_t* offsets,
                                           const float* pixels, const float* weight) {
  const std::int32_t* end = offsets + taps;
  do {
    Vec w[kInterleavedVectors];
    unroll<kInterleavedVectors>([&](auto v) CONVSERVE_LAMBDA { w[v] = load(weight + v * kLanes); });
    add_products(sums, pixels + *offsets, w);
    weight += kInterleavedOutputs;
  } while (++offsets != end);
}

// One task's part of the output. Outputs are counted within a group.
struct Share {
  Box box;
  Int image, first_group, end_group, first_output, end_output;
};

inline Share share_of(const Geometry& g, Int rows, Int columns, Int groups, Int outputs, Int task) {
  const auto next = [&](Int count) {
    const Int index = task % count;
    task /= count;
    return index;
  };
  const Int output = next(ceil_div(g.out_channels, outputs)) * outputs;
  const Box box = output_box(g, rows, columns, next(box_count(g, rows, columns)));
  const Int group = next(ceil_div(g.groups, groups)) * groups;
  return {box,    task,
          group,  min(group + groups, g.groups),
          output, min(output + outputs, g.out_channels)};
}

// A box of one group's padded input as [channel][phase][row][column / stride].
struct PhasedWindow {
  PhasedWindow(const View& src, const Geometry& g, const Box& input, Scratch& scratch)
      : src(src),
        g(g),
        input(input),
        pitch(ceil_div(input.columns, g.x.stride)),
        phase_step(input.rows * pitch),
        channel_step(g.x.stride * phase_step),
        items(scratch.take<float>(g.channels * channel_step + kInterleavedPixels)) {}

  Int offset(Int row, Int column) const {
    return column % g.x.stride * phase_step + row * pitch + column / g.x.stride;
  }

  // In the order of memory, since each row may overshoot into the next.
  void read(Int image, Int group) const {
    for (Int channel = 0; channel < g.channels; ++channel) {
      const Int plane = image * src.image + (group * g.channels + channel) * src.channel;
      for (Int phase = 0; phase < g.x.stride; ++phase) {
        const Box box{input.top, input.left + phase, input.rows, pitch};
        WindowReader(src, g, box, g.x.stride)
            .read(plane, items + channel * channel_step + phase * phase_step, pitch);
      }
    }
  }

  const View& src;
  const Geometry& g;
  Box input;
  Int pitch, phase_step, channel_step;
  float* items;
};

}  // namespace convserve::CONVSERVE_ISA
