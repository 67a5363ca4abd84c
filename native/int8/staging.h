// Copies a box of the padded input into scratch, as the items that an instruction multiplies.
#pragma once

#include "common/window.h"
#include "int8/rows.h"

namespace convserve::CONVSERVE_ISA {

// A signed item is its code less 128. The weights' packing makes up for that and the zero point.
template <class Item>
inline constexpr int kCentre = std::is_signed_v<Item> ? 128 : 0;

// Staging may write this many items too many, and kernels may read them, with weights of zero.
inline constexpr Int kStagingSlack = 128;

// One axis of a staged box. Where a lone tap skips pixels, those are left out.
struct StagedAxis {
  Int first, count, step;  // in the input
  Int stride;              // between neighbouring outputs, in staged pixels

  StagedAxis(const Axis& axis, Int first_output, Int outputs)
      : first(first_output * axis.stride - axis.pad),
        count(axis.taps == 1 ? outputs : reach(axis, outputs)),
        step(axis.taps == 1 ? axis.stride : 1),
        stride(axis.taps == 1 ? 1 : axis.stride) {}
};

struct Patch {
  StagedAxis y, x;

  Patch(const Geometry& g, const Box& outputs)
      : y(g.y, outputs.top, outputs.rows), x(g.x, outputs.left, outputs.columns) {}

  Int pixels() const { return y.count * x.count; }
};

struct Channels {
  Int image, first, count;
};

// `to` is [row][column][pixel], where `pixel` is at least `channels.count`.
template <class Item>
void stage(const View& src, const Geometry& g, Channels channels, const Patch& patch, int zero,
           Item* to, Int pixel);

}  // namespace convserve::CONVSERVE_ISA
