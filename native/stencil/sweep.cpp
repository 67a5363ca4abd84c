#include "stencil/sweep.h"

namespace convserve::CONVSERVE_ISA {
namespace {

// With a stride, 14 rows would have more lines in flight than there are registers.
template <int Height, int Stride, int Spread, int Rows = Stride * Spread == 1 ? kTallestBand : 7>
constexpr SweepForm kForm{Height,
                          Stride,
                          Spread,
                          {Rows, sweep<Height, Stride, Spread, Rows>},
                          {(Rows + 1) / 2, sweep<Height, Stride, Spread, (Rows + 1) / 2>}};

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
