#include "stencil/sweep.h"

#include <initializer_list>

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
struct Forms {
  static constexpr SweepForm kAll[] = {kForm<1, 1, 1>, kForm<1, 1, 2>, kForm<Heights, 1, 1>...,
                                       kForm<Heights, 2, 1>..., kForm<Heights, 2, 2>...};
};

constexpr auto& kForms = Forms<2, 3, 5, 7>::kAll;
constexpr std::size_t kCount = sizeof kForms / sizeof kForms[0];

struct Table {
  constexpr Table() {
    Int* next = values;
    for (const SweepForm& form : kForms) {
      for (const Int it : {form.height, form.stride, form.spread, form.tall.rows, form.brief.rows})
        *next++ = it;
    }
  }

  Int values[5 * kCount] = {};
};

constexpr Table kTable;
constexpr Figures kTableFigures{kTable.values, 5 * kCount};
CONVSERVE_EXPORT(figures, "sweep_forms", kTableFigures);
CONVSERVE_FIGURES("sweep_longest_sum", kLongestSum);

}  // namespace

const SweepForm& sweep_form(Int index) { return kForms[index]; }

}  // namespace convserve::CONVSERVE_ISA
