#include "detect/boxes.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <unordered_map>

namespace convserve {
namespace {

using Floats = float __attribute__((vector_size(16)));
using Ints = std::int32_t __attribute__((vector_size(16)));

constexpr float kLowest = -std::numeric_limits<float>::infinity();
constexpr int kRows = 8;  // classes in one pass over the results

Floats splat(float x) { return Floats{x, x, x, x}; }
Floats larger(Floats a, Floats b) { return a > b ? a : b; }
Floats smaller(Floats a, Floats b) { return a < b ? a : b; }

// For anchors that lie side by side. Returns how many it has done.
std::int64_t best_in_rows(const Scores& s, float* best, std::int32_t* classes) {
  const std::int64_t whole = s.anchors / 4 * 4;
  std::fill_n(best, whole, kLowest);
  std::fill_n(classes, whole, 0);
  for (std::int64_t first = 0; first < s.classes; first += kRows) {
    const float* rows[kRows];
    for (int i = 0; i < kRows; ++i) {
      rows[i] = s.data + std::min(first + i, s.classes - 1) * s.class_step;
    }
    for (std::int64_t a = 0; a < whole; a += 4) {
      Floats top, value;
      Ints winner, rises = {};
      std::memcpy(&top, best + a, sizeof top);
      std::memcpy(&winner, classes + a, sizeof winner);
      Floats tops[kRows];
      const Floats before = top;
      for (int i = 0; i < kRows; ++i) {
        std::memcpy(&value, rows[i] + a, sizeof value);
        tops[i] = top = larger(value, top);
      }
      // The running maximum is short of its last value just before the winning row.
      for (int i = 0; i < kRows - 1; ++i) rises -= tops[i] < top;
      winner = top > before ? rises + static_cast<std::int32_t>(first) : winner;
      std::memcpy(best + a, &top, sizeof top);
      std::memcpy(classes + a, &winner, sizeof winner);
    }
  }
  return whole;
}

// Four boxes of one class. A spare lane has no extent, and so overlaps nothing.
struct Quad {
  Floats left, top, right, bottom, area;
};

struct Kept {
  std::vector<Quad> quads;
  std::size_t count = 0;
};

struct Gaussian {
  Gaussian(const float* box, float angle) : x((box[0] + box[2]) / 2), y((box[1] + box[3]) / 2) {
    const float along = (box[2] - box[0]) * (box[2] - box[0]) / 12;
    const float across = (box[3] - box[1]) * (box[3] - box[1]) / 12;
    const float cos = std::cos(angle), sin = std::sin(angle);
    xx = along * cos * cos + across * sin * sin;
    yy = along * sin * sin + across * cos * cos;
    xy = (along - across) * cos * sin;
    spread = std::sqrt(along * across);
  }

  // Whether the Bhattacharyya distance is less than `bound`. Neither of its terms is negative.
  bool is_within(const Gaussian& other, float bound) const {
    const float dx = x - other.x, dy = y - other.y;
    const float a = xx + other.xx, b = yy + other.yy, c = xy + other.xy, joint = a * b - c * c;
    const float apart = a * dy * dy + b * dx * dx - 2 * c * dx * dy;
    return apart < 4 * joint * bound &&
           apart / (4 * joint) + std::log(joint / (4 * spread * other.spread)) / 2 < bound;
  }

  float x, y, xx, yy, xy;
  float spread;  // the root of the covariance's determinant
};

}  // namespace

void best_classes(const Scores& s, float* best, std::int32_t* classes) {
  for (auto a = s.anchor_step == 1 ? best_in_rows(s, best, classes) : 0; a < s.anchors; ++a) {
    float top = kLowest;
    std::int32_t winner = 0;
    for (std::int32_t c = 0; c < s.classes; ++c) {
      const float value = s.data[c * s.class_step + a * s.anchor_step];
      if (value > top) top = value, winner = c;
    }
    best[a] = top, classes[a] = winner;
  }
}

std::vector<std::int32_t> suppress(const float* boxes, const std::int32_t* classes,
                                   std::int64_t count, float iou, std::int64_t limit) {
  std::unordered_map<std::int32_t, Kept> by_class;
  std::vector<std::int32_t> positions;
  for (std::int32_t i = 0; i < count && std::ssize(positions) < limit; ++i) {
    const float* box = boxes + 4 * std::int64_t{i};
    const float area = std::max((box[2] - box[0]) * (box[3] - box[1]), 0.f);
    const Quad own{splat(box[0]), splat(box[1]), splat(box[2]), splat(box[3]), splat(area)};
    Kept& kept = by_class[classes[i]];
    const auto overlaps = [&](const Quad& it) {
      const Floats width = smaller(it.right, own.right) - larger(it.left, own.left);
      const Floats height = smaller(it.bottom, own.bottom) - larger(it.top, own.top);
      const Floats shared = larger(width, Floats{}) * height;
      // Divided as ONNX and torchvision do, so that a tie comes out the same.
      const Ints over = shared / (it.area + own.area - shared) > iou;
      std::uint64_t halves[2];
      std::memcpy(halves, &over, sizeof halves);
      return (halves[0] | halves[1]) != 0;
    };
    if (std::any_of(kept.quads.begin(), kept.quads.end(), overlaps)) continue;
    const std::size_t lane = kept.count++ % 4;
    Quad& quad = lane ? kept.quads.back() : kept.quads.emplace_back();
    quad.left[lane] = box[0], quad.top[lane] = box[1];
    quad.right[lane] = box[2], quad.bottom[lane] = box[3];
    quad.area[lane] = area;
    positions.push_back(i);
  }
  return positions;
}

std::vector<std::int32_t> suppress_oriented(const float* boxes, const float* angles,
                                            const std::int32_t* classes, std::int64_t count,
                                            float iou, std::int64_t limit) {
  // Their overlap is one less the Hellinger distance, which is sqrt(1 - exp(-Bhattacharyya)).
  const float bound = -std::log(1 - (1 - iou) * (1 - iou));
  std::unordered_map<std::int32_t, std::vector<Gaussian>> by_class;
  std::vector<std::int32_t> positions;
  for (std::int32_t i = 0; i < count && std::ssize(positions) < limit; ++i) {
    const Gaussian own(boxes + 4 * std::int64_t{i}, angles[i]);
    auto& better = by_class[classes[i]];
    const auto overlaps = [&](const Gaussian& it) { return own.is_within(it, bound); };
    if (std::none_of(better.begin(), better.end(), overlaps)) positions.push_back(i);
    better.push_back(own);
  }
  return positions;
}

}  // namespace convserve
