// Activations, chosen by argument so that they share a program. Each passes a NaN on.
//
// A kernel declares ACTIVATION_PARAMETERS and calls activate(x, ACTIVATION), or activate4.
// options  FIXED_ACTIVATION, if defined, compiles one kind in
#include "common/storage.cl"

enum { CLIP, LEAKY_RELU, HARD_SIGMOID, HARD_SWISH, SIGMOID, SILU };

#define ACTIVATION_PARAMETERS int activation, float alpha, float beta
#ifdef FIXED_ACTIVATION
#define ACTIVATION FIXED_ACTIVATION, alpha, beta
#else
#define ACTIVATION activation, alpha, beta
#endif

// Comparisons, since fmin, fmax and clamp drop a NaN.
#define CLIPPED(T, x, low, high) ((x) < (low) ? (T)(low) : (x) > (high) ? (T)(high) : (x))

#define DEFINE_ACTIVATE(name, T)                                          \
  INLINE T name(T x, ACTIVATION_PARAMETERS) {                             \
    if (activation == CLIP) return CLIPPED(T, x, alpha, beta);            \
    if (activation == LEAKY_RELU) return x < 0.0f ? alpha * x : x;        \
    T gate = alpha * x + beta;                                            \
    if (activation >= SIGMOID) gate = 1.0f / (1.0f + exp(-x));            \
    gate = CLIPPED(T, gate, 0.0f, 1.0f);                                  \
    return activation == HARD_SWISH || activation == SILU ? x * gate : gate; \
  }
DEFINE_ACTIVATE(activate, float)
DEFINE_ACTIVATE(activate4, float4)
