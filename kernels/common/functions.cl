// The kernel lines of the functions that ir/functions.py lists.
//
// F_<name>(T, x, y, z) is an expression of type T: float, float4 or, under the option INTEGER,
// long. x, y and z are variables of that type. With one operand, y and z are alpha and beta.
#include "common/storage.cl"

#define TRUTH(T, condition) ((condition) ? (T)1 : (T)0)
// Comparisons, since fmin, fmax and clamp drop a NaN.
#define CLIPPED(T, x, low, high) ((x) < (low) ? (T)(low) : (x) > (high) ? (T)(high) : (x))
#ifdef __NV_CL_C_VERSION
// These are within a few units of the last place there, at a third of the instructions.
#define EXP native_exp
#define QUOTIENT native_divide
#else
#define EXP exp
#define QUOTIENT(top, bottom) ((top) / (bottom))
#endif
#define LOGISTIC(T, top, x) QUOTIENT((T)(top), 1.0f + EXP(-(x)))
#define SOFTPLUS(x) (fmax(x, 0.0f) + log1p(exp(-fabs(x))))
// The eighth root of the normal distribution's tail beyond s, up to 8, as in native/simd/math.h.
#define TAIL_ROOT(s)                                                                             \
  ((((((((-2.92134388e-7f * s + 7.42227149e-6f) * s - 5.9901129e-5f) * s + 3.31270389e-5f) * s + \
        1.50653564e-3f) * s - 6.74262937e-4f) * s - 0.0319267508f) * s - 0.0914577743f) * s +    \
   0.91700404f)
#define SQUARE(x) ((x) * (x))
#define WEIGHED_TAIL(s) (s * SQUARE(SQUARE(SQUARE(TAIL_ROOT(s)))))

#define F_identity(T, x, y, z) x
#define F_clip(T, x, y, z) CLIPPED(T, x, y, z)
#define F_leaky_relu(T, x, y, z) (x < 0.0f ? x * y : x)
#define F_sigmoid(T, x, y, z) LOGISTIC(T, 1.0f, x)
#define F_silu(T, x, y, z) LOGISTIC(T, x, x)
#define F_hard_sigmoid(T, x, y, z) CLIPPED(T, x * y + z, 0.0f, 1.0f)
#define F_hard_swish(T, x, y, z) (x * CLIPPED(T, x * (1.0f / 6) + 0.5f, 0.0f, 1.0f))
#define F_gelu(T, x, y, z) ((x < 0.0f ? (T)0 : x) - WEIGHED_TAIL(fmin(fabs(x), 8.0f)))
#define F_gelu_tanh(T, x, y, z) LOGISTIC(T, x, x * (1.59576912f + 0.0713548163f * x * x))
#define F_tanh(T, x, y, z) tanh(x)
#define F_mish(T, x, y, z) (x * tanh(SOFTPLUS(x)))
#define F_softplus(T, x, y, z) SOFTPLUS(x)
#define F_softsign(T, x, y, z) (x / (1.0f + fabs(x)))
#define F_elu(T, x, y, z) (x < 0.0f ? y * expm1(x) : x)
#define F_erf(T, x, y, z) (isnan(x) ? x : erf(x))
#define F_exp(T, x, y, z) exp(x)
#define F_log(T, x, y, z) log(x)
#define F_sqrt(T, x, y, z) sqrt(x)
#define F_reciprocal(T, x, y, z) (1.0f / x)
#define F_sin(T, x, y, z) sin(x)
#define F_cos(T, x, y, z) cos(x)
#define F_tan(T, x, y, z) tan(x)
#define F_atan(T, x, y, z) atan(x)
#define F_floor(T, x, y, z) floor(x)
#define F_ceil(T, x, y, z) ceil(x)
#define F_round(T, x, y, z) rint(x)
#define F_truncate(T, x, y, z) trunc(x)
#define F_negate(T, x, y, z) (-x)
#define F_sign(T, x, y, z) (x > (T)0 ? (T)1 : x < (T)0 ? (T)-1 : x)
#define F_is_nan(T, x, y, z) TRUTH(T, x != x)
#define F_not(T, x, y, z) TRUTH(T, x == (T)0)

#define F_add(T, x, y, z) (x + y)
#define F_subtract(T, x, y, z) (x - y)
#define F_multiply(T, x, y, z) (x * y)
#define F_prelu(T, x, y, z) (x < 0.0f ? x * y : x)
#define F_min(T, x, y, z) ((y < x) | (y != y) ? y : x)
#define F_max(T, x, y, z) ((y > x) | (y != y) ? y : x)
#define F_modulo(T, x, y, z) FLOORED(T, F_fmod(T, x, y, z), y)
#define F_equal(T, x, y, z) TRUTH(T, x == y)
#define F_not_equal(T, x, y, z) TRUTH(T, x != y)
#define F_less(T, x, y, z) TRUTH(T, x < y)
#define F_less_equal(T, x, y, z) TRUTH(T, x <= y)
#define F_greater(T, x, y, z) TRUTH(T, x > y)
#define F_greater_equal(T, x, y, z) TRUTH(T, x >= y)
#define F_and(T, x, y, z) TRUTH(T, (x != (T)0) & (y != (T)0))
#define F_or(T, x, y, z) TRUTH(T, (x != (T)0) | (y != (T)0))
#define F_xor(T, x, y, z) TRUTH(T, (x != (T)0) ^ (y != (T)0))
#define F_where(T, x, y, z) (x != (T)0 ? y : z)

#define FLOORED(T, rest, y) ((rest != (T)0) & ((rest < (T)0) != (y < (T)0)) ? rest + y : rest)

#if defined(INTEGER) && INTEGER
// A divisor of 0 gives 0, as in NumPy.
#define F_abs(T, x, y, z) (x < 0 ? -x : x)
#define F_divide(T, x, y, z) (y == 0 ? 0 : y == -1 ? -x : x / y)
#define F_fmod(T, x, y, z) (y == 0 || y == -1 ? 0 : x % y)
#define F_power(T, x, y, z) whole_power(x, y)

INLINE long whole_power(long x, long y) {
  if (y < 0 && x != 1 && x != -1) return 0;
  ulong result = 1, square = x;
  for (ulong bits = y; bits; bits >>= 1, square *= square) result *= bits & 1 ? square : 1;
  return result;
}
#else
#define F_abs(T, x, y, z) fabs(x)
#define F_divide(T, x, y, z) (x / y)
#define F_fmod(T, x, y, z) fmod(x, y)
#define F_power(T, x, y, z) pow(x, y)
#endif
