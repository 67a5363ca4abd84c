// Moves parts of matrices of any real type to and from floats.
#pragma once

#include "common/pixels.h"
#include "gemm/matrix_places.h"
#include "gemm/multiply.h"

namespace convserve::CONVSERVE_ISA {

struct Matrices : MatrixPlaces {
  // Whether `multiply` can read it where it lies.
  bool has_float_rows() const { return dtype == Dtype::float32 && column == 1; }

  const float* floats(Int at, Int i, Int j) const {
    return static_cast<const float*>(data) + at + i * row + j;
  }

  // A part of the matrix at this offset. A row of `to` is written in whole vectors.
  void read(Int at, Span rows, Span columns, float* to, Int stride) const {
    Geometry g{};
    g.y.size = 1;
    g.x.size = rows.first + rows.count;
    gather_pixels(as_pixels(), g, {at, {0, 1}, rows, columns}, {to, 0, stride});
  }

  void write(Int at, Span rows, Span columns, float* from, Int stride) const {
    CONVSERVE_EXPECT(column == 1);
    const Epilogue unchanged{as_pixels(), nullptr, {nullptr, -kInfinity, kInfinity}};
    finish_pixels(unchanged, nullptr, {at, {0, 1}, rows, columns}, {from, 0, stride});
  }

 private:
  View as_pixels() const { return {data, dtype, 1, column, 0, row}; }
};

struct MatMulArguments {
  MatrixProducts<Matrices> products;
  Int deepest_block;
  double scale;
  CONVSERVE_FIELDS(products, deepest_block, scale)
};

// Each of `count` floats, in whole vectors.
CONVSERVE_INLINE void scale_row(float* row, Int count, float by) {
  for (Int i = 0; i < count; i += kLanes) store(row + i, load(row + i) * by);
}

inline void scale_rows(Rows<float> values, Int rows, Int columns, float by) {
  for (Int i = 0; i < rows; ++i) scale_row(values.items + i * values.stride, columns, by);
}

}  // namespace convserve::CONVSERVE_ISA
