// The tasks of ops on NHWC tensors, which take vectors along the channels.
#pragma once

#include "common/kernel.h"

namespace convserve::CONVSERVE_ISA {

// A task is one output row of one slice of the channels.
template <class Item>
struct PixelsOf {
  const Item* src;
  Item* dst;
  Int height, width, out_height, out_width, channels, slice;
  Int pitch, out_pitch;  // items from one pixel to the next
  CONVSERVE_FIELDS(src, dst, height, width, out_height, out_width, channels, slice, pitch,
                   out_pitch)

  struct Row {
    Int image, y, first_channel, end_channel;
  };

  CONVSERVE_INLINE Row row(Int task) const {
    const Int slices = ceil_div(channels, slice), line = task / slices;
    const Int first = task % slices * slice;
    return {line / out_height, line % out_height, first, min(first + slice, channels)};
  }

  CONVSERVE_INLINE Item* output(const Row& row, Int x) const {
    return dst + ((row.image * out_height + row.y) * out_width + x) * out_pitch;
  }
};

using Pixels = PixelsOf<float>;

// A load that is plain where `lanes` is known to be full.
CONVSERVE_INLINE Vec load_lanes(const float* p, int lanes) {
  return lanes == kLanes ? load(p) : load(p, lanes);
}

}  // namespace convserve::CONVSERVE_ISA
