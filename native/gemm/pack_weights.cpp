// Packs weights that come with a call as cpu/gemm/packing.py packs a layer's own.
//
// weight  [group][output][channel][tap]
// packed  [group][panel][tap][channel][output in panel]; spare outputs are zero
// task    one panel of one group
#include "common/kernel.h"

namespace convserve::CONVSERVE_ISA {
namespace {

struct Arguments {
  const float* weight;
  float* packed;
  Int outputs, channels, taps, panel_width;
  CONVSERVE_FIELDS(weight, packed, outputs, channels, taps, panel_width)
};

void pack_weights(const Arguments& a, Task task) {
  const Int panels = ceil_div(a.outputs, a.panel_width), depth = a.channels * a.taps;
  const Int group = task.index / panels, first = task.index % panels * a.panel_width;
  const Int width = min(a.panel_width, a.outputs - first);
  const float* filters = a.weight + (group * a.outputs + first) * depth;
  float* to = a.packed + task.index * depth * a.panel_width;
  for (Int tap = 0; tap < a.taps; ++tap) {
    for (Int channel = 0; channel < a.channels; ++channel) {
      const float* from = filters + channel * a.taps + tap;
      for (Int i = 0; i < a.panel_width; ++i) *to++ = i < width ? from[i * depth] : 0.f;
    }
  }
}

CONVSERVE_KERNEL("pack_weights", pack_weights);

}  // namespace
}  // namespace convserve::CONVSERVE_ISA
