#include "winograd/transforms.h"

#include "winograd/steps.h"

namespace convserve::CONVSERVE_ISA {
namespace {

template <class Step, bool Sums = false>
Vec transform(const Pass& arguments) {
  // The largest step leaves no register for a sum, so its results are read again.
  constexpr bool kAfterwards = Sums && Step::kInputs >= 12;
  Vec total = zero();
  const Pass pass = arguments;  // a copy, which the stores cannot alias
  for (Int i = 0; i < pass.outer.count; ++i) {
    const float* from = pass.from + i * pass.outer.from_step;
    float* to = pass.to + i * pass.outer.to_step;
    for (Int j = 0; j < pass.inner.count; ++j) {
      for (Int k = 0; k < pass.floats; k += kLanes) {
        Vec in[Step::kInputs];
        unroll<Step::kInputs>(
            [&](auto n) CONVSERVE_LAMBDA { in[n] = load(from + k + n * pass.from_stride); });
        Vec sum{};
        Step::apply(in, [&](int n, Vec v) CONVSERVE_LAMBDA {
          store(to + k + n * pass.to_stride, v);
          if (Sums) sum = n ? sum + v : v;
        });
        if (Sums && !kAfterwards) total += sum;
      }
      if constexpr (kAfterwards) {
        for (int n = 0; n < Step::kOutputs; ++n) {
          for (Int k = 0; k < pass.floats; k += kLanes) total += load(to + k + n * pass.to_stride);
        }
      }
      from += pass.inner.from_step;
      to += pass.inner.to_step;
    }
  }
  return total;
}

constexpr int kFormCount = sizeof cook_toom::kForms / sizeof cook_toom::kForms[0];

}  // namespace

Transform source_transform(Int points) {
  Transform found = nullptr;
  unroll<kFormCount>([&](auto i) {
    constexpr int size = cook_toom::kForms[decltype(i)::value][0];
    if (points == size) found = transform<SourceStep<size>>;
  });
  return found;
}

Transform destination_transform(Int points, Int outputs, bool sums) {
  Transform found = nullptr;
  unroll<kFormCount>([&](auto i) {
    constexpr auto& form = cook_toom::kForms[decltype(i)::value];
    using Step = DestinationStep<form[0], form[1]>;
    if (points == form[0] && outputs == form[1])
      found = sums ? transform<Step, true> : transform<Step>;
  });
  return found;
}

}  // namespace convserve::CONVSERVE_ISA
