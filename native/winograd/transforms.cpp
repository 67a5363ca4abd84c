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
        float* next = to + k;
        Step::apply(in, [&](int n, Vec v) CONVSERVE_LAMBDA {
          store_and_step(next, v, pass.to_stride);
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

template <class Step>
void from_input(const InputPass& pass) {
  const float* rows[Step::kInputs];
  unroll<Step::kInputs>([&](auto n) CONVSERVE_LAMBDA { rows[n] = pass.rows[n]; });
  const Int floats = pass.floats, stride = pass.to_stride;
  float* to = pass.to;
  for (Int left = pass.pixels; left; --left) {
    for (Int k = 0; k < floats; k += kLanes, to += kLanes) {
      Vec in[Step::kInputs];
      unroll<Step::kInputs>([&](auto n) CONVSERVE_LAMBDA { in[n] = load(rows[n] + k); });
      float* next = to;
      Step::apply(in, [&](int, Vec v) CONVSERVE_LAMBDA { store_and_step(next, v, stride); });
    }
    unroll<Step::kInputs>([&](auto n) CONVSERVE_LAMBDA { rows[n] += pass.steps[n]; });
  }
}

template <class Step>
Vec to_output(const OutputPass& arguments) {
  const OutputPass pass = arguments;
  const PlainFinish finish(*pass.epilogue);
  const bool has_low = finish.low[0] != -kInfinity, has_high = finish.high[0] != kInfinity;
  const Int pixel = pass.epilogue->dst.column;
  Vec total = zero();
  const auto sweep = [&](auto is_whole) CONVSERVE_LAMBDA {
    for (Int k = 0; k < pass.floats; k += kLanes) {
      const float* from = pass.from + k;
      for (Int left = pass.pixels, at = pass.offset + k; left;
           --left, from += pass.floats, at += pixel) {
        Vec in[Step::kInputs], out[Step::kOutputs];
        const auto each = [&](auto body) CONVSERVE_LAMBDA { unroll<Step::kOutputs>(body); };
        unroll<Step::kInputs>([&](auto n)
                                  CONVSERVE_LAMBDA { in[n] = load(from + n * pass.from_stride); });
        Vec sum{};
        Step::apply(in, [&](int n, Vec v) CONVSERVE_LAMBDA {
          sum = n ? sum + v : v;
          out[n] = v;
        });
        total += sum;
        each([&, bias = load(pass.bias + k)](int n) CONVSERVE_LAMBDA { out[n] += bias; });
        if (finish.residual) {
          each([&](int n) CONVSERVE_LAMBDA {
            if (is_whole || n < pass.rows) out[n] += load(finish.residual + at + n * pass.row_step);
          });
        }
        if (has_low) each([&](int n) CONVSERVE_LAMBDA { out[n] = at_least(out[n], finish.low); });
        if (has_high) each([&](int n) CONVSERVE_LAMBDA { out[n] = at_most(out[n], finish.high); });
        float* to = finish.dst + at;
        each([&](int n) CONVSERVE_LAMBDA {
          if (is_whole || n < pass.rows) store_and_step(to, out[n], pass.row_step);
        });
      }
    }
  };
  pass.rows == Step::kOutputs ? sweep(std::true_type{}) : sweep(std::false_type{});
  return total;
}

// Calls body(its source step, its destination step) for each form with these points.
template <class Body>
void each_form(Int points, Body body) {
  unroll<sizeof cook_toom::kForms / sizeof cook_toom::kForms[0]>([&](auto i) {
    constexpr auto& form = cook_toom::kForms[decltype(i)::value];
    static_assert(form[0] <= kMostPoints);
    if (points == form[0]) body(SourceStep<form[0]>{}, DestinationStep<form[0], form[1]>{});
  });
}

}  // namespace

SourceTransforms source_transforms(Int points) {
  SourceTransforms found{};
  each_form(points, [&]<class Step>(Step, auto) { found = {transform<Step>, from_input<Step>}; });
  return found;
}

DestinationTransforms destination_transforms(Int points, Int outputs) {
  DestinationTransforms found{};
  each_form(points, [&]<class Step>(auto, Step) {
    if (outputs == Step::kOutputs)
      found = {transform<Step>, transform<Step, true>, to_output<Step>};
  });
  return found;
}

}  // namespace convserve::CONVSERVE_ISA
