// Staging, register tiles and the sharing of work for convolutions with few input channels.
#pragma once

#include "common/window.h"

namespace convserve::CONVSERVE_ISA {

// For nchw output the lanes are pixels, and for nhwc they are output channels.
inline constexpr int kPlanarOutputs = kRegisters / 4, kPlanarVectors = 3;
inline constexpr int kInterleavedPixels = kRegisters * 3 / 8, kInterleavedVectors = 2;
inline constexpr int kInterleavedOutputs = kInterleavedVectors * kLanes;

// Calls body(row, vector, sum) for each register of a tile.
template <int Rows, int Vectors, class Body>
CONVSERVE_INLINE void for_each_sum(Vec (&sums)[Rows][Vectors], Body body) {
  unroll<Rows>([&](auto r) CONVSERVE_LAMBDA {
    unroll<Vectors>([&](auto v) CONVSERVE_LAMBDA { body(r, v, sums[r][v]); });
  });
}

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

template <int Vectors>
CONVSERVE_INLINE void multiply_planar(Vec (&sums)[kPlanarOutputs][Vectors], Int taps,
                                      const std::int32_t* offsets,
                                      const float* const (&pixels)[Vectors], const float* weight) {
  const std::int32_t* end = offsets + taps;
  do {
    Vec x[Vectors];
    unroll<Vectors>([&](auto v) CONVSERVE_LAMBDA { x[v] = load(pixels[v] + *offsets); });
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

// A box of one group's padded input as [channel][phase][row][column / stride].
struct PhasedWindow {
  PhasedWindow(const View& src, const Geometry& g, const Box& input, Scratch& scratch)
      : src(src),
        g(g),
        input(input),
        pitch(ceil_div(input.columns, g.x.stride)),
        phase_step(input.rows * pitch),
        channel_step(g.x.stride * phase_step),
        items(take_with_slack<float>(scratch, g.channels * channel_step + kInterleavedPixels)) {}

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

struct DirectArguments {
  View src;
  Geometry geometry;
  const float *weight, *bias;
  Epilogue epilogue;
  Int planar;                                  // whether the lanes are pixels
  Int box_rows, box_columns, groups, outputs;  // of one task
  CONVSERVE_FIELDS(src, geometry, weight, bias, epilogue, planar, box_rows, box_columns, groups,
                   outputs)

  Box largest_box() const { return output_box(geometry, box_rows, box_columns, 0); }
};

void direct(const DirectArguments& arguments, Task task);
Workspace direct_workspace(const DirectArguments& arguments);

CONVSERVE_INLINE Int panel_width(const DirectArguments& a) {
  return a.planar ? kPlanarOutputs : kInterleavedOutputs;
}

// A PlainFinish without the test for a residual, which shows beside so few taps.
struct ClipFinish : PlainFinish {
  using PlainFinish::PlainFinish;

  CONVSERVE_INLINE void operator()(Int offset, Vec v, int count = kLanes) const {
    store(dst + offset, clamp(v, low, high), count);
  }
};

// Up to a tile's width of one group's outputs.
struct Panel {
  const float *weight, *bias;
  Int outputs;
  Int corner;  // the output item of its first channel, at the box's first pixel
};

inline void map_outputs(const DirectArguments& a, Int corner, Int outputs, const Box& box) {
  const View& dst = a.epilogue.dst;
  for (Int row = 0, at = corner; row < box.rows; ++row, at += dst.row) {
    a.planar ? a.epilogue.map(at, dst.channel, outputs, box.columns)
             : a.epilogue.map(at, dst.column, box.columns, outputs);
  }
}

// A task is one box of some groups of one image, or some panels of one group. A `StagedBox` reads
// a group's input once, then computes each panel from it. It gives up, and the result is false,
// if its `read` does.
template <class StagedBox>
bool run_share(const DirectArguments& a, Task task) {
  const Geometry& g = a.geometry;
  const View& dst = a.epilogue.dst;
  Int image = task.index;
  const auto next = [&](Int count) { return std::exchange(image, image / count) % count; };
  const Int first_output = next(ceil_div(g.out_channels, a.outputs)) * a.outputs;
  const Box box =
      output_box(g, a.box_rows, a.box_columns, next(box_count(g, a.box_rows, a.box_columns)));
  const Int first_group = next(ceil_div(g.groups, a.groups)) * a.groups;

  CONVSERVE_EXPECT(image < g.batch && (a.planar ? dst.column : dst.channel) == 1);

  Scratch scratch(task);
  const StagedBox staged(a, box, scratch);
  staged.start();
  const Int width = panel_width(a), end = min(first_output + a.outputs, g.out_channels);
  const Int corner = image * dst.image + box.top * dst.row + box.left * dst.column;
  for (Int group = first_group; group < min(first_group + a.groups, g.groups); ++group) {
    if (!staged.read(image, group)) return false;
    for (Int first = first_output; first < end; first += width) {
      const Int output = group * g.out_channels + first;
      const Int packed = group * round_up(g.out_channels, width) + first;
      const Panel panel{a.weight + packed * staged.weights_per_output(), a.bias + output,
                        min(width, end - first), corner + output * dst.channel};
      if (a.epilogue.is_plain() && !a.epilogue.residual) {
        staged.compute(panel, ClipFinish(a.epilogue));
      } else {
        staged.compute(panel, AnyFinish(a.epilogue));
      }
    }
    const Int first = group * g.out_channels + first_output;
    if (a.epilogue.activation.function)
      map_outputs(a, corner + first * dst.channel, end - first_output, box);
  }
  return true;
}

template <class StagedBox>
Workspace share_workspace(const DirectArguments& a) {
  Scratch counted;
  const StagedBox staged(a, a.largest_box(), counted);
  return {counted.used()};
}

}  // namespace convserve::CONVSERVE_ISA
