// A transform spreads a NaN, an infinity or an enormous value over its whole tile. Such inputs are
// left out of it, and what they add to their own windows is worked out directly.
#pragma once

#include "common/window.h"

namespace convserve::CONVSERVE_ISA::fft {

// Replaces them with zeros, in whole vectors. Returns whether there were any.
bool remove_outliers(float* values, Int count);

// One output channel's sums in a box: that of pixel (i, j) is data[i * row + j * column].
struct Sums {
  float* data;
  Int row, column;
};

// Adds those of the input channel that starts at item `plane`, under one filter of [down][across].
// `row` has room for the inputs under a row of the box, and slack.
void add_outliers(const View& src, const Geometry& geometry, Int plane, const float* filter,
                  const Box& box, Sums sums, float* row);

}  // namespace convserve::CONVSERVE_ISA::fft
