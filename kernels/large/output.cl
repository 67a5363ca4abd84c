// Ends sums that already hold their bias: residual, activation, store.
//
// A kernel declares OUTPUT_PARAMETERS and passes EPILOGUE on.
// options  RESIDUAL: 0 or 1. A test of the pointer would keep each store from overlapping the next
//          KNOWN_ACTIVATION, if defined: alpha and beta, so that unused limits cost nothing
#include "common/epilogue.cl"

#ifndef KNOWN_ACTIVATION
#define OUTPUT_PARAMETERS EPILOGUE_PARAMETERS
#else
#undef ACTIVATION
#define ACTIVATION KNOWN_ACTIVATION
#if RESIDUAL
#define OUTPUT_PARAMETERS \
  global const float* restrict bias, global const dst_t* restrict residual OVERFLOW_PARAMETER
#else
#define OUTPUT_PARAMETERS global const float* restrict bias OVERFLOW_PARAMETER
#undef EPILOGUE
#define EPILOGUE bias, 0, ACTIVATION OVERFLOW
#endif
#endif

INLINE void put(float sum, global dst_t* restrict dst, int at, EPILOGUE_PARAMETERS) {
  if (RESIDUAL) sum += LOAD(DST_TYPE, residual, at);
  ACTIVATE_WATCHING(activate, sum);
  STORE(DST_TYPE, sum, dst, at);
}

// Four neighbours in memory, from a multiple of four.
INLINE void put4(float4 sum, global dst_t* restrict dst, int at, EPILOGUE_PARAMETERS) {
  if (RESIDUAL) sum += LOAD4(DST_TYPE, residual, at);
  ACTIVATE_WATCHING(activate4, sum);
  STORE4(DST_TYPE, sum, dst, at);
}
