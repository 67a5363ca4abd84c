// Winograd's transforms on one tile of vectors: `apply(in, put)` calls put(index, result),
// in order.
//
// The matrices become straight-line code at compile time. Points come in pairs p and -p, whose
// rows or columns share an even and an odd part; that halves the arithmetic.
#pragma once

#include "common/kernel.h"
#include "winograd/matrices.h"

namespace convserve::CONVSERVE_ISA {

// The points are 0, then the pairs, then perhaps one without its partner, then infinity.
constexpr bool starts_pair(int point, int points) { return point % 2 == 1 && point + 2 < points; }
constexpr bool ends_pair(int point, int points) { return starts_pair(point - 1, points); }

// The term that a sum starts from: one with a factor of 1 if there is any, else the last.
template <int N, class Factors>
constexpr int leading_term(Factors factor) {
  int lead = 0;
  for (int i = 0; i < N; ++i) {
    if (factor(i) != 0 && factor(lead) != 1) lead = i;
  }
  return lead;
}

// The sum of factor(i) * terms[i], where `factor` is known at compile time.
template <int N, class Factors>
CONVSERVE_INLINE Vec combine(const Vec (&terms)[N], Factors) {
  constexpr int lead = leading_term<N>(Factors{});
  constexpr float first = static_cast<float>(Factors{}(lead));
  Vec sum = first == 1 ? terms[lead] : terms[lead] * splat(first);
  unroll<N>([&](auto i) CONVSERVE_LAMBDA {
    constexpr int term = decltype(i)::value;
    constexpr float factor = term == lead ? 0 : static_cast<float>(Factors{}(term));
    if constexpr (factor == 1) {
      sum += terms[i];
    } else if constexpr (factor == -1) {
      sum -= terms[i];
    } else if constexpr (factor != 0) {
      sum = mul_add(terms[i], splat(factor), sum);
    }
  });
  return sum;
}

// Row `Row` of a matrix, plus `Sign` times the next one, over `1 + |Sign|`.
template <class Matrix, int Row, int Sign = 0>
struct RowPart {
  constexpr double operator()(int i) const {
    if constexpr (Sign == 0) {
      return Matrix::kMatrix[Row][i];
    } else {
      return (Matrix::kMatrix[Row][i] + Sign * Matrix::kMatrix[Row + 1][i]) / 2;
    }
  }
};

template <int Points>
struct SourceStep {
  static constexpr int kInputs = Points;
  using Matrix = cook_toom::Source<Points>;

  template <class Put>
  static CONVSERVE_INLINE void apply(Vec (&in)[Points], Put put) {
    if constexpr (Points > 3 && Points % 2) {
      with_lone_point(in, put);
    } else {
      in_pairs(in, put);
    }
  }

 private:
  // Each row but that of the point p without a partner is the next smaller form's, times (x - p).
  template <class Put>
  static CONVSERVE_INLINE void with_lone_point(Vec (&in)[Points], Put put) {
    constexpr int kLone = Points - 2;
    constexpr float kMinusPoint = Matrix::kMatrix[Points - 1][Points - 2];
    const Vec lone = combine(in, RowPart<Matrix, kLone>{});
    Vec factored[Points - 1];
    unroll<Points - 1>([&](auto i) CONVSERVE_LAMBDA {
      constexpr int at = Points - 2 - i;  // downwards, as each overwrites its addend
      factored[at] = mul_add(in[at], splat(kMinusPoint), in[at + 1]);
    });
    SourceStep<Points - 1>::apply(factored, [&](int point, Vec v) CONVSERVE_LAMBDA {
      if (point == kLone) put(kLone, lone);
      put(point + (point == kLone), v);
    });
  }

  template <class Put>
  static CONVSERVE_INLINE void in_pairs(Vec (&in)[Points], Put put) {
    unroll<Points>([&](auto i) CONVSERVE_LAMBDA {
      constexpr int point = decltype(i)::value;
      if constexpr (starts_pair(point, Points)) {
        const Vec even = combine(in, RowPart<Matrix, point, 1>{});
        const Vec odd = combine(in, RowPart<Matrix, point, -1>{});
        put(point, even + odd);
        put(point + 1, even - odd);
      } else if constexpr (!ends_pair(point, Points)) {
        put(point, combine(in, RowPart<Matrix, point>{}));
      }
    });
  }
};

template <int Points, int Outputs>
struct DestinationStep {
  static constexpr int kInputs = Points, kOutputs = Outputs;

  // Once a pair holds its sum and its difference, even powers take the one and odd the other.
  template <int Power>
  struct Factors {
    constexpr double operator()(int i) const {
      const auto& row = cook_toom::Destination<Points, Outputs>::kMatrix[Power];
      if (starts_pair(i, Points)) return Power % 2 ? 0 : row[i];
      if (ends_pair(i, Points)) return Power % 2 ? row[i - 1] : 0;
      return row[i];
    }
  };

  template <class Put>
  static CONVSERVE_INLINE void apply(Vec (&in)[Points], Put put) {
    unroll<Points>([&](auto i) CONVSERVE_LAMBDA {
      if constexpr (starts_pair(decltype(i)::value, Points)) {
        const Vec plus = in[i], minus = in[i + 1];
        in[i] = plus + minus;
        in[i + 1] = plus - minus;
      }
    });
    unroll<Outputs>([&](auto i)
                        CONVSERVE_LAMBDA { put(i, combine(in, Factors<decltype(i)::value>{})); });
  }
};

}  // namespace convserve::CONVSERVE_ISA
