// At an image's edges, a window's first or last row or column of taps lies wholly in the padding.
// Those products are the same for every pixel, so they are packed with the sums' starts and left
// out here. On a 7x7 image that saves a sixth of a 3x3 layer's work.
#pragma once

#include "int8/layer.h"

namespace convserve::CONVSERVE_ISA {

enum Edge { kTop, kRight, kBottom, kLeft, kEdges };

// Moves pixels from the box's list to `edges`, one edge after another, each a multiple of `unit`.
// `counts` gets how many. The rest close up, and their number is returned.
inline Int take_edges(const Geometry& g, const Box& box, bool sides, Int unit, const PixelList& all,
                      const PixelList& edges, Int (&counts)[kEdges]) {
  constexpr Int kTaken = -1;
  const auto starts_outside = [](const Axis& axis, Int first) {
    return axis.taps > 1 && first * axis.stride < axis.pad;
  };
  const auto ends_outside = [](const Axis& axis, Int end) {
    return axis.taps > 1 && reach(axis, end) > axis.size + axis.pad;
  };
  const Int count = box.rows * box.columns;
  // Clockwise, so that a corner which one edge leaves over goes to the next.
  const struct {
    bool is_padded;
    Int first, step, length;
  } lines[kEdges] = {
      {starts_outside(g.y, box.top), 0, 1, box.columns},
      {sides && ends_outside(g.x, box.left + box.columns), box.columns - 1, box.columns, box.rows},
      {ends_outside(g.y, box.top + box.rows), count - 1, -1, box.columns},
      {sides && starts_outside(g.x, box.left), count - box.columns, -box.columns, box.rows}};
  Int taken = 0, kept = 0;
  for (int edge = 0; edge < kEdges; ++edge) {
    const auto [is_padded, first, step, length] = lines[edge];
    Int free = 0;
    for (Int i = 0; is_padded && i < length; ++i) free += all.places[first + i * step] != kTaken;
    counts[edge] = free / unit * unit;
    for (Int at = first, end = taken + counts[edge]; taken < end; at += step) {
      if (all.places[at] == kTaken) continue;
      edges.sources[taken] = all.sources[at];
      edges.places[taken++] = std::exchange(all.places[at], kTaken);
    }
  }
  for (Int at = 0; at < count; ++at) {
    if (all.places[at] == kTaken) continue;
    all.sources[kept] = all.sources[at];
    all.places[kept++] = all.places[at];
  }
  return kept;
}

}  // namespace convserve::CONVSERVE_ISA
