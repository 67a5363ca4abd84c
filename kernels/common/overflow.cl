// Where a kernel touches halves, it sets a flag when a value leaves their range. The host then
// runs the call again in fp32.
//
// A kernel ends its parameters with OVERFLOW_PARAMETER, which the host binds by itself, and
// passes OVERFLOW on. Both are empty for other kernels.
// options  DST_TYPE; SRC_TYPE and HALF, if it has them
#include "common/storage.cl"

#define IS_HALF_FLOAT16 1
#define IS_HALF(type) PASTE(IS_HALF_, type)

#if IS_HALF(DST_TYPE) || IS_HALF(SRC_TYPE) || HALF
#define OVERFLOW_PARAMETER , global int* restrict overflow
#define OVERFLOW , overflow
// For a sum of halves, before an activation can hide that it is infinite.
#define WATCH_SUM(sum) if (!isfinite(dot((float4)(sum), (float4)1.0f))) *overflow = 1
#else
#define OVERFLOW_PARAMETER
#define OVERFLOW
#define WATCH_SUM(sum)
#endif

// For a float or float4 that is about to be stored. From 65520 on, a value rounds to infinity.
#if IS_HALF(DST_TYPE)
#define WATCH_RESULT(value) \
  if (any((fabs((float4)(value)) >= 65520.0f) & isfinite((float4)(value)))) *overflow = 1
// The same in one comparison, for a value whose infinities WATCH_SUM has flagged already.
INLINE float largest_lane(float4 v) { return fmax(fmax(v.x, v.y), fmax(v.z, v.w)); }
#define WATCH_SIZE(value) if (largest_lane(fabs((float4)(value))) >= 65520.0f) *overflow = 1
#else
#define WATCH_RESULT(value)
#define WATCH_SIZE(value)
#endif
