// The loops of the detection stage that NumPy is too slow for. They run after a Plan, on the
// caller's thread, and are built once for the processor's baseline.
#pragma once

#include <cstdint>
#include <vector>

namespace convserve {

// Class c's score at anchor a is at data[c * class_step + a * anchor_step].
struct Scores {
  const float* data;
  std::int64_t classes, anchors, class_step, anchor_step;
};

// Each anchor's highest score and the first class that has it. A NaN is never the highest.
void best_classes(const Scores& scores, float* best, std::int32_t* classes);

// Greedy non-maximum suppression of boxes that come best first, each as x1, y1, x2, y2: the
// positions of the first `limit` that no kept box of their class overlaps by more than `iou`.
std::vector<std::int32_t> suppress(const float* boxes, const std::int32_t* classes,
                                   std::int64_t count, float iou, std::int64_t limit);

// The same for boxes that are turned about their centres, as Ultralytics does it: each is taken as
// a Gaussian, and any better box suppresses, whether or not it was kept itself.
std::vector<std::int32_t> suppress_oriented(const float* boxes, const float* angles,
                                            const std::int32_t* classes, std::int64_t count,
                                            float iou, std::int64_t limit);

}  // namespace convserve
