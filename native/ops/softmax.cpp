// Softmax over the middle axis of [outer][length][inner].
//
// task  a run of lines; where inner > 1, a line is a vector of neighbouring ones
#include "common/kernel.h"
#include "simd/math.h"

namespace convserve::CONVSERVE_ISA {
namespace {

struct Arguments {
  const float* src;
  float* dst;
  Int length, inner, lines, lines_per_task;
  CONVSERVE_FIELDS(src, dst, length, inner, lines, lines_per_task)
};

// `steps` vectors, `stride` apart, of which the last has `last_lanes` and the others `lanes`.
// With `Across`, all lanes belong to one softmax.
template <bool Across>
void normalise(const float* from, float* to, Int steps, Int stride, int lanes, int last_lanes) {
  const Vec lowest = splat(-__builtin_inff());
  Vec lane_numbers;
  for (int lane = 0; lane < kLanes; ++lane) lane_numbers[lane] = static_cast<float>(lane);
  const auto width = [&](Int i) { return i + 1 < steps ? lanes : last_lanes; };
  const auto input = [&](Int i) {
    return lane_numbers < splat(width(i)) ? load(from + i * stride, width(i)) : lowest;
  };

  Vec largest = lowest;
  for (Int i = 0; i < steps; ++i) largest = max(largest, input(i));
  for (int left = kLanes; Across && left > 1; left /= 2) {
    largest = max(evens(largest, largest), odds(largest, largest));
  }
  Vec sum = zero(), lost = zero();  // compensated, since a line may be millions long
  for (Int i = 0; i < steps; ++i) {
    const Vec power = exp(input(i) - largest), term = power - lost, total = sum + term;
    lost = (total - sum) - term;
    sum = total;
    store(to + i * stride, power, width(i));
  }
  const Vec share = splat(1.f) / (Across ? splat(sum_lanes(sum)) : sum);
  for (Int i = 0; i < steps; ++i) {
    store(to + i * stride, load(to + i * stride, width(i)) * share, width(i));
  }
}

void softmax(const Arguments& a, Task task) {
  const Int first = task.index * a.lines_per_task, vectors = ceil_div(a.inner, kLanes);
  for (Int line = first; line < min(first + a.lines_per_task, a.lines); ++line) {
    const Int column = line % vectors * kLanes, at = line / vectors * a.length * a.inner + column;
    if (a.inner == 1) {
      const Int steps = ceil_div(a.length, kLanes);
      const int rest = lanes_of(a.length - (steps - 1) * kLanes);
      normalise<true>(a.src + at, a.dst + at, steps, kLanes, kLanes, rest);
    } else {
      const int lanes = lanes_of(a.inner - column);
      normalise<false>(a.src + at, a.dst + at, a.length, a.inner, lanes, lanes);
    }
  }
}

CONVSERVE_KERNEL("softmax", softmax);

}  // namespace
}  // namespace convserve::CONVSERVE_ISA
