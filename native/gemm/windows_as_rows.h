// The two ends of an implicit GEMM, whose rows are output pixels, counted across the batch.
#pragma once

#include "common/pixels.h"
#include "gemm/multiply.h"

namespace convserve::CONVSERVE_ISA {

struct GemmArguments {
  View src;
  Geometry geometry;
  const float* weight;
  const float* bias;
  Epilogue epilogue;
  Int blocks, chunks;
  Int deepest_block;
  Int gathers;  // 0 to read the input in place
  Int stages;   // 0 to sum in the output
  CONVSERVE_FIELDS(src, geometry, weight, bias, epilogue, blocks, chunks, deepest_block, gathers,
                   stages)

  Int depth() const { return geometry.channels * geometry.y.taps * geometry.x.taps; }

  // Of the largest task.
  Int pixels() const {
    return ceil_div(geometry.batch * geometry.y.out_size * geometry.x.out_size, blocks);
  }
  Int outputs() const { return ceil_div(ceil_div(geometry.out_channels, kPanel), chunks) * kPanel; }

  Int window_stride() const {
    return gathers ? odd_lines(min(depth(), deepest_block) + kLanes) : 0;
  }
  Int sum_stride() const { return stages ? odd_lines(outputs()) : 0; }
};

// What one task computes: (group, block of pixels, chunk of panels).
struct GemmPart {
  GemmPart(const Geometry& g, Int task, Int blocks, Int chunks)
      : group(task / (chunks * blocks)),
        pixels(share(g.batch * g.y.out_size * g.x.out_size, task / chunks % blocks, blocks)) {
    const Int panels = ceil_div(g.out_channels, kPanel);
    CONVSERVE_EXPECT(group < g.groups && pixels.count > 0 && chunks <= panels);
    const Span chunk = share(panels, task % chunks, chunks);
    const Int first = chunk.first * kPanel;
    channels = {group * g.out_channels + first, min(chunk.count * kPanel, g.out_channels - first)};
    packed_column = group * panels * kPanel + first;
  }

  Int group;
  Span pixels, channels;  // of the output
  Int packed_column;      // of the first channel, where each group fills whole panels
};

// Calls body(image, rows, columns, first) for the rectangles of output that make up `pixels`.
// `first` counts from their start.
template <class Body>
void each_rectangle(const Geometry& g, Span pixels, Body body) {
  const Int width = g.x.out_size, height = g.y.out_size;
  for (Int done = 0; done < pixels.count;) {
    const Int line = (pixels.first + done) / width, x = (pixels.first + done) % width;
    const Int y = line % height, left = pixels.count - done, columns = min(width - x, left);
    const Int rows = columns < width ? 1 : min(left / width, height - y);
    body(line / height, Span{y, rows}, Span{x, columns}, done);
    done += rows * columns;
  }
}

// Row i gets that part of pixel i's window, in [tap][channel] order, and may run a vector over.
inline void gather_windows(const View& src, const Geometry& g, Int group, Span pixels, Span depth,
                           float* windows, Int stride) {
  each_rectangle(g, pixels, [&](Int image, Span rows, Span columns, Int first) {
    // In order of depth, so that a tap overwrites the spare lanes of the one before.
    for (Int k = 0; k < depth.count;) {
      const Int tap = (depth.first + k) / g.channels, channel = (depth.first + k) % g.channels;
      const Int channels = min(g.channels - channel, depth.count - k);
      const Patch patch{image,
                        tap_span(g.y, rows, tap / g.x.taps),
                        tap_span(g.x, columns, tap % g.x.taps),
                        {group * g.channels + channel, channels}};
      gather_pixels(src, g, patch, {windows + first * stride + k, columns.count * stride, stride});
      k += channels;
    }
  });
}

// Starts each of a part's rows of sums at its bias, and may run a vector over.
inline void start_rows(const GemmPart& part, const float* packed_bias, float* sums, Int stride) {
  const float* bias = packed_bias + part.packed_column;
  for (Int row = 0; row < part.pixels.count; ++row) {
    for (Int c = 0; c < part.channels.count; c += kLanes) {
      store(sums + row * stride + c, load(bias + c));
    }
  }
}

// Row i holds these channels of pixel i, with their bias.
inline void finish_rows(const Epilogue& epilogue, const Geometry& g, Span pixels, Span channels,
                        float* sums, Int stride) {
  const Int area = g.y.out_size * g.x.out_size;
  for (Int done = 0; done < pixels.count;) {
    const Int pixel = pixels.first + done;
    const Span columns{pixel % area, min(area - pixel % area, pixels.count - done)};
    finish_pixels(epilogue, nullptr, {pixel / area, {0, 1}, columns, channels},
                  {sums + done * stride, 0, stride});
    done += columns.count;
  }
}

}  // namespace convserve::CONVSERVE_ISA
