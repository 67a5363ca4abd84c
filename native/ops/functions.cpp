// The kernel lines of the functions that ir/functions.py lists.
#include "common/function.h"
#include "simd/math.h"

namespace convserve::CONVSERVE_ISA {
namespace {

// A function of one operand gets its parameters in place of the other two.
template <int Arity, auto Compute>
void map_floats(const Block<float>& block) {
  const Block<float> b = block;  // a copy, which the stores cannot alias
  const Vec alpha = splat(b.alpha), beta = splat(b.beta);
  const Int whole = b.columns / kLanes * kLanes;
  const int rest = static_cast<int>(b.columns - whole);
  for (Int row = 0; row < b.rows; ++row) {
    float* to = b.to.items + row * b.to.stride;
    const auto result = [&](Int at, auto... count) CONVSERVE_LAMBDA {
      const auto operand = [&](int i) CONVSERVE_LAMBDA {
        return load(b.from[i].items + row * b.from[i].stride + at, count...);
      };
      return Compute(operand(0), Arity > 1 ? operand(1) : alpha, Arity > 2 ? operand(2) : beta);
    };
#pragma GCC unroll 2
    for (Int at = 0; at < whole; at += kLanes) store(to + at, result(at));
    if (rest) store(to + whole, result(whole, rest), rest);
  }
}

// A sigmoid, or x times that, of `count` groups of neighbouring vectors. One group's divisions,
// which are slow, are spread among the next one's powers.
template <bool TimesX, int Vectors>
CONVSERVE_INLINE void logistic_groups(Rows<const float> from, Rows<float> to, Int count) {
  Vec below[Vectors];
  const auto divide = [&](auto i) CONVSERVE_LAMBDA {
    const Vec y = in_turn((TimesX ? load(from.items + i * kLanes) : splat(1.f)) / below[i]);
    i + 1 < Vectors ? store_and_step(to.items, y)
                    : store_and_step(to.items, y, to.stride - i * kLanes);
  };
  const auto prepare = [&](const float* group, auto meanwhile) CONVSERVE_LAMBDA {
    Vec x[Vectors];
    unroll<Vectors>([&](int i) CONVSERVE_LAMBDA { x[i] = load(group + i * kLanes); });
    PowersOfTwo powers(x, -kLog2E, meanwhile);  // were it const, GCC would keep it in memory
    unroll<Vectors>([&](int i) CONVSERVE_LAMBDA { below[i] = in_turn(powers.plus_one(i)); });
  };
  constexpr int kApart = (PowersOfTwo<Vectors>::kSteps + 1) / Vectors;
  prepare(from.items, [](int) {});
  for (; --count; from.items += from.stride) {
    prepare(from.items + from.stride, [&](auto step) CONVSERVE_LAMBDA {
      if constexpr (step % kApart == 0) divide(Constant<step / kApart>{});
    });
  }
  unroll<Vectors>(divide);
}

template <bool TimesX, auto Compute>
void map_logistic(const Block<float>& block) {
  constexpr int kVectors = kRegisters == 32 ? 4 : 2, kWidth = kVectors * kLanes;
  Block<float> b = block;
  const Int groups = b.columns / kWidth;
  // Narrow blocks are walked downwards, so that the inner loop is the long one.
  const bool down = groups < b.rows;
  for (Int line = 0; line < (down ? groups : b.rows); ++line) {
    const auto walk = [&]<class Item>(Rows<Item> it) CONVSERVE_LAMBDA {
      return down ? Rows<Item>{it.items + line * kWidth, it.stride}
                  : Rows<Item>{it.items + line * it.stride, kWidth};
    };
    logistic_groups<TimesX, kVectors>(walk(b.from[0]), walk(b.to), down ? b.rows : groups);
  }
  b.from[0].items += groups * kWidth, b.to.items += groups * kWidth, b.columns %= kWidth;
  if (b.columns) map_floats<1, Compute>(b);
}

template <auto Compute>
void map_gelu(const Block<float>& block) {
  constexpr int kVectors = 6;
  Block<float> b = block;
  // A group is a few vectors of one row, or one of each of a few rows.
  const auto group = [](const float* from, Int from_step, float* to, Int to_step) CONVSERVE_LAMBDA {
    Vec x[kVectors];
    unroll<kVectors>([&](int i) CONVSERVE_LAMBDA { x[i] = load(from + i * from_step); });
    gelu(x);
    unroll<kVectors>([&](int i) CONVSERVE_LAMBDA { store(to + i * to_step, x[i]); });
  };
  auto& from = b.from[0];
  auto& to = b.to;
  const Int wide = b.columns / (kVectors * kLanes) * (kVectors * kLanes);
  for (Int row = 0; row < b.rows; ++row) {
    for (Int at = 0; at < wide; at += kVectors * kLanes) {
      group(from.items + row * from.stride + at, kLanes, to.items + row * to.stride + at, kLanes);
    }
  }
  from.items += wide, to.items += wide, b.columns -= wide;
  const Int narrow = b.columns / kLanes * kLanes;
  for (; b.rows >= kVectors; b.rows -= kVectors) {
    for (Int at = 0; at < narrow; at += kLanes)
      group(from.items + at, from.stride, to.items + at, to.stride);
    if (narrow < b.columns) {
      map_floats<1, Compute>({{to.items + narrow, to.stride},
                              {{from.items + narrow, from.stride}},
                              kVectors,
                              b.columns - narrow,
                              0,
                              0});
    }
    from.items += kVectors * from.stride, to.items += kVectors * to.stride;
  }
  map_floats<1, Compute>(b);
}

template <int Arity, auto Compute>
void map_integers(const Block<Int>& b) {
  for (Int row = 0; row < b.rows; ++row) {
    for (Int at = 0; at < b.columns; ++at) {
      const auto operand = [&](int i) {
        return i < Arity ? b.from[i].items[row * b.from[i].stride + at] : 0;
      };
      b.to.items[row * b.to.stride + at] = Compute(operand(0), operand(1), operand(2));
    }
  }
}

// Expressions of the operands x, y and z. With one operand, y and z are alpha and beta.
#define OPERANDS(Type) Type x, [[maybe_unused]] Type y, [[maybe_unused]] Type z
#define FUNCTION(name, of_vectors, floats, integers)                       \
  CONVSERVE_INLINE Vec vector_##name(OPERANDS(Vec)) { return of_vectors; } \
  constexpr Function k_##name{vector_##name, floats, integers};            \
  CONVSERVE_EXPORT(function, #name, k_##name)
#define REAL(name, arity, of_vectors) \
  FUNCTION(name, of_vectors, (map_floats<arity, vector_##name>), nullptr)
#define LOGISTIC(name, times_x)                                                                 \
  FUNCTION(name, logistic(times_x ? x : splat(1.f), x), (map_logistic<times_x, vector_##name>), \
           nullptr)
#define NUMBER(name, arity, of_vectors, of_integers)             \
  Int integer_##name(OPERANDS(Int)) { return of_integers; }      \
  FUNCTION(name, of_vectors, (map_floats<arity, vector_##name>), \
           (map_integers<arity, integer_##name>))
#define TEST(name, arity, condition) NUMBER(name, arity, truth(condition), condition)

CONVSERVE_INLINE Vec truth(IntVec mask) { return (Vec)(mask & (IntVec)splat(1.f)); }
CONVSERVE_INLINE Vec unit(Vec x) { return clamp(x, zero(), splat(1.f)); }

// For the rare functions whose whole range only the C library gets right.
#define BY_LANE(expression)                             \
  [&] {                                                 \
    Vec v{};                                            \
    for (int i = 0; i < kLanes; ++i) v[i] = expression; \
    return v;                                           \
  }()

float floored_remainder(float x, float y) {
  const float rest = __builtin_fmodf(x, y);
  return rest != 0 && (rest < 0) != (y < 0) ? rest + y : rest;
}

// Integers wrap, and a divisor of 0 gives 0, as in NumPy.
using Wrapping = std::uint64_t;
Int quotient(Int x, Int y) { return y == 0 ? 0 : y == -1 ? -Wrapping(x) : x / y; }
Int remainder(Int x, Int y) { return y == 0 || y == -1 ? 0 : x % y; }

Int floored_remainder(Int x, Int y) {
  const Int rest = remainder(x, y);
  return rest != 0 && (rest < 0) != (y < 0) ? rest + y : rest;
}

Int power(Int x, Int y) {
  if (y < 0 && x != 1 && x != -1) return 0;
  Wrapping result = 1, square = x;
  for (Wrapping bits = y; bits; bits >>= 1, square *= square) result *= bits & 1 ? square : 1;
  return result;
}

NUMBER(identity, 1, x, x);
REAL(clip, 1, clamp(x, y, z));
REAL(leaky_relu, 1, x < zero() ? x * y : x);
LOGISTIC(sigmoid, false);
LOGISTIC(silu, true);
REAL(hard_sigmoid, 1, unit(mul_add(x, y, z)));
REAL(hard_swish, 1, unit(mul_add(x, splat(1 / 6.f), splat(0.5f))) * x);
FUNCTION(gelu, gelu(x), map_gelu<vector_gelu>, nullptr);
REAL(gelu_tanh, 1, logistic(x, polynomial(x* x, 0.0713548163f, 1.59576912f) * x));
REAL(tanh, 1, tanh(x));
REAL(mish, 1, mish(x));
REAL(softplus, 1, softplus(x));
REAL(softsign, 1, x / (abs(x) + 1.f));
REAL(elu, 1, x < zero() ? y * expm1(x) : x);
REAL(erf, 1, erf(x));
REAL(exp, 1, exp(x));
REAL(log, 1, log(x));
REAL(sqrt, 1, sqrt(x));
REAL(reciprocal, 1, 1.f / x);
REAL(sin, 1, BY_LANE(__builtin_sinf(x[i])));
REAL(cos, 1, BY_LANE(__builtin_cosf(x[i])));
REAL(tan, 1, BY_LANE(__builtin_tanf(x[i])));
REAL(atan, 1, BY_LANE(__builtin_atanf(x[i])));
REAL(floor, 1, floor(x));
REAL(ceil, 1, -floor(-x));
REAL(round, 1, round(x));
REAL(truncate, 1, with_sign(floor(abs(x)), x));
NUMBER(abs, 1, abs(x), x < 0 ? -Wrapping(x) : x);
NUMBER(negate, 1, -x, -Wrapping(x));
NUMBER(sign, 1, abs(x) > zero() ? with_sign(splat(1.f), x) : x, (x > 0) - (x < 0));
NUMBER(is_nan, 1, truth(x != x), x & 0);
TEST(not, 1, x == 0);
NUMBER(add, 2, x + y, Wrapping(x) + y);
NUMBER(subtract, 2, x - y, Wrapping(x) - y);
NUMBER(multiply, 2, y* x, Wrapping(x) * y);
NUMBER(divide, 2, x / y, quotient(x, y));
REAL(prelu, 2, x < zero() ? x * y : x);
NUMBER(power, 2, BY_LANE(__builtin_powf(x[i], y[i])), power(x, y));
NUMBER(min, 2, min(x, y), min(x, y));
NUMBER(max, 2, max(x, y), max(x, y));
NUMBER(modulo, 2, BY_LANE(floored_remainder(x[i], y[i])), floored_remainder(x, y));
NUMBER(fmod, 2, BY_LANE(__builtin_fmodf(x[i], y[i])), remainder(x, y));
TEST(equal, 2, x == y);
TEST(not_equal, 2, x != y);
TEST(less, 2, x < y);
TEST(less_equal, 2, x <= y);
TEST(greater, 2, x > y);
TEST(greater_equal, 2, x >= y);
TEST(and, 2, (x != 0) & (y != 0));
TEST(or, 2, (x != 0) | (y != 0));
TEST(xor, 2, (x != 0) ^ (y != 0));
NUMBER(where, 3, x != 0 ? y : z, x ? y : z);

}  // namespace
}  // namespace convserve::CONVSERVE_ISA
