// Direct convolution for groups of few input channels and several outputs: stems, ResNeXt.
//
// A box of the input is staged once, padded and with its columns sorted by their phase in the
// stride. Every tap then is a fixed offset into it, whatever the stride and dilation.
//
// weight  [group][panel][tap][channel][output in panel]; spare outputs are zero
// task    one box of some groups of one image, or some panels of one group
#include "direct.h"

namespace convserve::CONVSERVE_ISA {
namespace {

struct Arguments {
  View src;
  Geometry geometry;
  const float *weight, *bias;
  Epilogue epilogue;
  Int planar;  // whether lanes are pixels, for nchw output, or channels
  Int box_rows, box_columns, groups, outputs;
};

// Up to a panel of one group's outputs, on one staged box.
struct Panel {
  const float *weight, *bias;
  Int outputs;
  Int corner;  // the output item of the first channel and pixel
};

struct StagedBox {
  const float* items;
  const std::int32_t* offsets;  // of each tap
  Int taps, row_step;
  Int rows, columns;  // of the output
};

template <class Finish>
void planar_panel(const StagedBox& box, const Panel& panel, const View& dst, const Finish& finish) {
  const Int channel = dst.channel, outputs = panel.outputs;
  for (Int row = 0, x = 0; row < box.rows;) {
    // A tile's vectors follow each other round the ends of rows.
    const float* pixels[kPlanarVectors];
    Int targets[kPlanarVectors];
    int counts[kPlanarVectors];
    bool whole = outputs == kPlanarOutputs;
    unroll<kPlanarVectors>([&](auto v) CONVSERVE_LAMBDA {
      const bool real = row < box.rows;
      pixels[v] = box.items + (real ? row * box.row_step + x : 0);
      targets[v] = panel.corner + row * dst.row + x;
      counts[v] = real ? lanes_of(box.columns - x) : 0;
      whole &= counts[v] == kLanes;
      if ((x += kLanes) >= box.columns) x = 0, ++row;
    });
    Vec sums[kPlanarOutputs][kPlanarVectors];
    unroll<kPlanarOutputs>([&](auto o) CONVSERVE_LAMBDA {
      const Vec bias = splat(panel.bias[min(o, outputs - 1)]);
      unroll<kPlanarVectors>([&](auto v) CONVSERVE_LAMBDA { sums[o][v] = bias; });
    });
    multiply_planar(sums, box.taps, box.offsets, pixels, panel.weight);
    const auto each = [&](auto body) CONVSERVE_LAMBDA {
      unroll<kPlanarOutputs>([&](auto o) CONVSERVE_LAMBDA {
        unroll<kPlanarVectors>([&](auto v) CONVSERVE_LAMBDA { body(o, v); });
      });
    };
    if (whole) {
      each([&](int o, int v) CONVSERVE_LAMBDA { finish(targets[v] + o * channel, sums[o][v]); });
      continue;
    }
    Vec ragged[kPlanarVectors][kPlanarOutputs];
    each([&](int o, int v) CONVSERVE_LAMBDA { ragged[v][o] = sums[o][v]; });
    for (int v = 0; v < kPlanarVectors && counts[v]; ++v) {
      for (Int o = 0; o < outputs; ++o) finish(targets[v] + o * channel, ragged[v][o], counts[v]);
    }
  }
}

template <class Finish>
void interleaved_panel(const StagedBox& box, const Panel& panel, const View& dst,
                       const Finish& finish) {
  const Int column = dst.column;
  int counts[kInterleavedVectors];
  Vec bias[kInterleavedVectors];
  unroll<kInterleavedVectors>([&](auto v) CONVSERVE_LAMBDA {
    counts[v] = lanes_of(max(panel.outputs - v * kLanes, 0));
    bias[v] = counts[v] ? load(panel.bias + v * kLanes, counts[v]) : zero();
  });
  for (Int row = 0; row < box.rows; ++row) {
    for (Int x = 0; x < box.columns; x += kInterleavedPixels) {
      Vec sums[kInterleavedPixels][kInterleavedVectors];
      const auto each = [&](auto body) CONVSERVE_LAMBDA {
        unroll<kInterleavedPixels>([&](auto p) CONVSERVE_LAMBDA {
          unroll<kInterleavedVectors>([&](auto v) CONVSERVE_LAMBDA { body(p, v); });
        });
      };
      each([&](int p, int v) CONVSERVE_LAMBDA { sums[p][v] = bias[v]; });
      multiply_interleaved(sums, box.taps, box.offsets, box.items + row * box.row_step + x,
                           panel.weight);
      const Int target = panel.corner + row * dst.row + x * column;
      const Int pixels = min(kInterleavedPixels, box.columns - x);
      if (pixels == kInterleavedPixels && panel.outputs == kInterleavedOutputs) {
        each([&](int p, int v)
                 CONVSERVE_LAMBDA { finish(target + p * column + v * kLanes, sums[p][v]); });
        continue;
      }
      Vec ragged[kInterleavedVectors][kInterleavedPixels];
      each([&](int p, int v) CONVSERVE_LAMBDA { ragged[v][p] = sums[p][v]; });
      for (int v = 0; v < kInterleavedVectors && counts[v]; ++v) {
        for (Int p = 0; p < pixels; ++p) {
          finish(target + p * column + v * kLanes, ragged[v][p], counts[v]);
        }
      }
    }
  }
}

void direct(const Arguments& a, Task task) {
  const Geometry& g = a.geometry;
  const View& dst = a.epilogue.dst;
  const Share share = share_of(g, a.box_rows, a.box_columns, a.groups, a.outputs, task.index);
  const Box& box = share.box;
  Scratch scratch(task.scratch);
  const PhasedWindow window(a.src, g, input_box(g.y, g.x, box), scratch);
  const Int taps = g.y.taps * g.x.taps * g.channels;
  std::int32_t* offsets = scratch.take<std::int32_t>(taps);
  for (Int i = 0, tap = 0; i < g.y.taps; ++i) {
    for (Int j = 0; j < g.x.taps; ++j) {
      const Int first = window.offset(i * g.y.dilation, j * g.x.dilation);
      for (Int c = 0; c < g.channels; ++c) offsets[tap++] = first + c * window.channel_step;
    }
  }
  const StagedBox staged{window.items, offsets,    taps, g.y.stride * window.pitch,
                         box.rows,     box.columns};
  const Int width = a.planar ? kPlanarOutputs : kInterleavedOutputs;
  const Int corner = share.image * dst.image + box.top * dst.row + box.left * dst.column;
  for (Int group = share.first_group; group < share.end_group; ++group) {
    window.read(share.image, group);
    for (Int first = share.first_output; first < share.end_output; first += width) {
      const Int output = group * g.out_channels + first;
      const Panel panel{a.weight + (group * round_up(g.out_channels, width) + first) * taps,
                        a.bias + output, min(width, g.out_channels - first),
                        corner + output * dst.channel};
      with_finish(a.epilogue, [&](const auto& finish) {
        a.planar ? planar_panel(staged, panel, dst, finish)
                 : interleaved_panel(staged, panel, dst, finish);
      });
    }
  }
}

CONVSERVE_KERNEL("direct", direct);

}  // namespace
}  // namespace convserve::CONVSERVE_ISA
