// Layer and RMS normalisation, with an optional gain and shift for each place in a line.
#include "ops/lines.h"

namespace convserve::CONVSERVE_ISA {
namespace {

struct Arguments {
  Lines lines;
  const float *gain, *shift;
  double epsilon;
  Int centred;
  CONVSERVE_FIELDS(lines, gain, shift, epsilon, centred)
};

void normalise(const Arguments& a, Task task) {
  const Int length = a.lines.length, step = a.lines.inner, vectors = length / kLanes;
  const int rest = lanes_of(length % kLanes);
  const float share = 1.f / length, epsilon = static_cast<float>(a.epsilon);
  const float *const gain = a.gain, *const shift = a.shift;
  const auto factor = [&](Vec squares) { return 1.f / sqrt(squares * share + epsilon); };

  const auto row = [&](const float* from, float* to) {
    const float* last = from + vectors * kLanes;
    const auto item = [&](Int i) CONVSERVE_LAMBDA { return load(from + i * kLanes); };
    const float mean = a.centred ? sum_lanes(sum_of(vectors, item) + load(last, rest)) * share : 0;
    const Vec tail = load_or(last, rest, mean) - mean;
    const Vec squares = sum_of(
        vectors, [&](Int i) CONVSERVE_LAMBDA { return (item(i) - mean) * (item(i) - mean); });
    const Vec scale = factor(splat(sum_lanes(squares + tail * tail)));
    const auto write = [&](Int at, auto... lanes) CONVSERVE_LAMBDA {
      Vec y = (load(from + at, lanes...) - mean) * scale;
      if (gain) y *= load(gain + at, lanes...);
      if (shift) y += load(shift + at, lanes...);
      store(to + at, y, lanes...);
    };
    for (Int i = 0; i < vectors; ++i) write(i * kLanes);
    if (rest) write(vectors * kLanes, rest);
  };
  a.lines.each(task.index, row, [&](const float* from, float* to, auto... lanes) {
    const auto item = [&](Int i) CONVSERVE_LAMBDA { return load(from + i * step, lanes...); };
    const Vec mean = a.centred ? sum_of(length, item) * share : zero();
    const Vec scale = factor(sum_of(
        length, [&](Int i) CONVSERVE_LAMBDA { return (item(i) - mean) * (item(i) - mean); }));
    for (Int i = 0; i < length; ++i) {
      const Vec y = (item(i) - mean) * scale * (gain ? gain[i] : 1.f);
      store(to + i * step, shift ? y + shift[i] : y, lanes...);
    }
  });
}

CONVSERVE_KERNEL("normalise", normalise);

}  // namespace
}  // namespace convserve::CONVSERVE_ISA
