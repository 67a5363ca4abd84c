// The image stage: colour conversion, crop, resize and normalisation in one pass.
//
// dst   float NCHW
// task  a band of one image's output rows
#include "ops/frame_antialias.h"
#include "ops/frame_bilinear.h"

namespace convserve::CONVSERVE_ISA::image_stage {
namespace {

void fill_margins(const Arguments& a, Box target, float* image, Int first_row, Int end_row) {
  for (Int c = 0; c < a.channels; ++c) {
    const Vec fill = splat(static_cast<float>((a.fill - a.mean[c]) * a.scale[c]));
    for (Int y = first_row; y < end_row; ++y) {
      float* line = image + (c * a.height + y) * a.width;
      const auto paint = [&](Int x, Int end) {
        for (; x < end; x += kLanes) store(line + x, fill, lanes_of(end - x));
      };
      const bool crosses = y >= target.y && y < target.y + target.height;
      paint(0, target.x);
      paint(target.x + crosses * target.width, a.width);
    }
  }
}

template <Family F>
void frame(const Arguments& a, Task task) {
  const Int bands = ceil_div(a.height, a.band), image = task.index / bands;
  const Int first_row = task.index % bands * a.band, end_row = min(first_row + a.band, a.height);
  const Box target = a.mappings[image].target;
  float* dst = a.dst + image * a.channels * a.height * a.width;
  fill_margins(a, target, dst, first_row, end_row);

  const Int top = max(first_row - target.y, 0), bottom = min(end_row - target.y, target.height);
  if (top >= bottom) return;
  const Source<F> source(a, image);
  const Planes planes(a, dst + target.y * a.width + target.x);
  if (a.antialias && (source.box.width > target.width || source.box.height > target.height)) {
    antialias(source, target, top, bottom, planes);
  } else {
    bilinear(source, target, top, bottom, planes);
  }
}

CONVSERVE_KERNEL("frame_triples", frame<Family::triples>);
CONVSERVE_KERNEL("frame_quads", frame<Family::quads>);
CONVSERVE_KERNEL("frame_grey", frame<Family::grey>);
CONVSERVE_KERNEL("frame_nv12", frame<Family::nv12>);
CONVSERVE_KERNEL("frame_i420", frame<Family::i420>);
CONVSERVE_KERNEL("frame_yuyv", frame<Family::yuyv>);

}  // namespace
}  // namespace convserve::CONVSERVE_ISA::image_stage
