// A convolution's activation. Its parameters are arguments, so all clips share a program.
//
// A kernel declares ACTIVATION_PARAMETERS and calls activate(x, ACTIVATION), or activate4.
// options  ACTIVATION_FUNCTION: a macro of functions.cl
#include "common/functions.cl"

#define ACTIVATION_PARAMETERS float alpha, float beta
#define ACTIVATION alpha, beta

#define DEFINE_ACTIVATE(name, T)                   \
  INLINE T name(T x, ACTIVATION_PARAMETERS) {      \
    const T y = alpha, z = beta;                   \
    return ACTIVATION_FUNCTION(T, x, y, z);        \
  }

DEFINE_ACTIVATE(activate, float)
DEFINE_ACTIVATE(activate4, float4)
