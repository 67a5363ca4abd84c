#include "ops/softmax.h"

#include "ops/lines.h"
#include "simd/math.h"

namespace convserve::CONVSERVE_ISA {

// A NaN may be lost from the largest value, but not from its own power, nor so from the sum.
float exponentiate_row(const float* from, float* to, Int count) {
  const Int whole = count / kLanes * kLanes;
  const int rest = lanes_of(count - whole);
  const Vec last = load_or(from + whole, rest, -kInfinity);
  Vec largest = last, other = last;
  Int at = 0;
  for (; at + 2 * kLanes <= whole; at += 2 * kLanes) {
    largest = at_least(largest, load(from + at));
    other = at_least(other, load(from + at + kLanes));
  }
  largest = at_least(largest, at < whole ? at_least(other, load(from + at)) : other);
  for (int left = kLanes; left > 1; left /= 2) {
    largest = at_least(evens(largest, largest), odds(largest, largest));
  }
  Vec sum = sum_of(whole / kLanes, [&](Int i) CONVSERVE_LAMBDA {
    const Vec power = quick_exp(load(from + i * kLanes) - largest);
    store(to + i * kLanes, power);
    return power;
  });
  if (rest) {
    const Vec power = quick_exp(last - largest);
    store(to + whole, power, rest);
    sum += power;
  }
  return sum_lanes(sum);
}

namespace {

void softmax(const Lines& lines, Task task) {
  const Int length = lines.length, step = lines.inner;
  const auto row = [&](const float* from, float* to) {
    const Vec share = splat(1 / exponentiate_row(from, to, length));
    Int i = 0;
    for (; i + kLanes <= length; i += kLanes) store(to + i, load(to + i) * share);
    if (const int rest = lanes_of(length - i)) store(to + i, load(to + i, rest) * share, rest);
  };
  lines.each(task.index, row, [&](const float* from, float* to, auto... lanes) {
    Vec largest = splat(-kInfinity);
    for (Int i = 0; i < length; ++i) largest = at_least(largest, load(from + i * step, lanes...));
    const Vec share = 1.f / sum_of(length, [&](Int i) CONVSERVE_LAMBDA {
                        const Vec power = quick_exp(load(from + i * step, lanes...) - largest);
                        store(to + i * step, power, lanes...);
                        return power;
                      });
    for (Int i = 0; i < length; ++i) {
      store(to + i * step, load(to + i * step, lanes...) * share, lanes...);
    }
  });
}

CONVSERVE_KERNEL("softmax", softmax);

}  // namespace
}  // namespace convserve::CONVSERVE_ISA
