// The two ends of an implicit GEMM, whose rows are output pixels, counted across the batch.
#pragma once

#include "multiply.h"
#include "pixels.h"

namespace convserve::CONVSERVE_ISA {

// What one task computes: (group, block of pixels, chunk of panels).
struct GemmPart {
  GemmPart(const Geometry& g, Int task, Int blocks, Int chunks)
      : group(task / (chunks * blocks)),
        pixels(share(g.batch * g.y.out_size * g.x.out_size, task / chunks % blocks, blocks)) {
    const Int panels = ceil_div(g.out_channels, kPanel);
    const Span chunk = share(panels, task % chunks, chunks);
    const Int first = chunk.first * kPanel;
    channels = {group * g.out_channels + first, min(chunk.count * kPanel, g.out_channels - first)};
    packed_column = group * panels * kPanel + first;
  }

  Int group;
  Span pixels, channels;  // of the output
  Int packed_column;      // of the first channel, where each group fills whole panels
};

// Row i gets that part of pixel i's window, in [tap][channel] order, and may run a vector over.
inline void gather_windows(const View& src, const Geometry& g, Int group, Span pixels, Span depth,
                           float* windows, Int stride) {
  const Int width = g.x.out_size, end = pixels.first + pixels.count;
  for (Int pixel = pixels.first; pixel < end;) {
    const Int line = pixel / width, x = pixel % width, y = line % g.y.out_size;
    const Int columns = min(width - x, end - pixel);
    const Int rows = columns < width ? 1 : min((end - pixel) / width, g.y.out_size - y);
    float* to = windows + (pixel - pixels.first) * stride;
    // In order of depth, so that a tap overwrites the spare lanes of the one before.
    for (Int k = 0; k < depth.count;) {
      const Int tap = (depth.first + k) / g.channels, channel = (depth.first + k) % g.channels;
      const Int channels = min(g.channels - channel, depth.count - k);
      const Patch patch{line / g.y.out_size,
                        tap_span(g.y, {y, rows}, tap / g.x.taps),
                        tap_span(g.x, {x, columns}, tap % g.x.taps),
                        {group * g.channels + channel, channels}};
      gather_pixels(src, g, patch, {to + k, width * stride, stride});
      k += channels;
    }
    pixel += rows * columns;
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
