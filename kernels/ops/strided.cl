// A chain over strided tensors, a work item to WIDTH values. It also copies and fills.
//
// options  DST_TYPE; CAST: what the result becomes before it is stored
#include "ops/chain.cl"
#include "ops/loops.cl"

#if WIDTH == 4
#define GET(type, repeats, p, at) (repeats ? (float4)LOAD(type, p, at) : LOAD4(type, p, at))
#define PUT STORE4
#else
#define GET(type, repeats, p, at) LOAD(type, p, at)
#define PUT STORE
#endif

#define PARAMETERS(i, type, layout, repeats) \
  , global const STORED(type) * in##i, int first##i, AXES(from##i##_)
#define READ(i, type, layout, repeats) \
  const Value r##i = GET(type, repeats, in##i, first##i + offset(index, AXES_OF(from##i##_)));

kernel void strided(AXES(size), global STORED(DST_TYPE) * dst, int first,
                    AXES(to) INPUTS(PARAMETERS) LITERALS OVERFLOW_PARAMETER) {
  const Axes index = position(get_global_id(0) * WIDTH, AXES_OF(size));
  if (index.of[0] >= size0) return;
  INPUTS(READ)
  CHAIN
  WATCH_RESULT((CAST)RESULT);
  PUT(DST_TYPE, (CAST)RESULT, dst, first + offset(index, AXES_OF(to)));
}
