#include "stencil_sweep.h"

namespace convserve::CONVSERVE_ISA {
namespace {

template <int Height, int Stride, int Spread>
constexpr SweepForm kForm{Height, Stride, Spread, sweep<Height, Stride, Spread, kTallBand>,
                          sweep<Height, Stride, Spread, kShortBand>};

template <int... Heights>
constexpr SweepForm kUnrolled[3 * sizeof...(Heights)] = {
    kForm<Heights, 1, 1>..., kForm<Heights, 2, 1>..., kForm<Heights, 2, 2>...};

}  // namespace

const SweepForm& sweep_form(Int height, Int stride, Int spread) {
  for (const SweepForm& form : kUnrolled<2, 3, 5, 7>) {
    if (form.height == height && form.stride == stride && form.spread == spread) return form;
  }
  return spread == 1 ? kForm<1, 1, 1> : kForm<1, 1, 2>;
}

}  // namespace convserve::CONVSERVE_ISA
