// Adds a split GEMM's partial sums in a fixed order, and ends the convolution.
//
// parts  float [split][NCHW]
// dst    NCHW
// grid   (elements), which may overshoot
#include "large/output.cl"

kernel void join_splits(global const float* restrict parts, global dst_t* restrict dst, int splits,
                        int elements, int channels, int plane, OUTPUT_PARAMETERS) {
  const uint at = get_global_id(0);
  if (at >= elements) return;
  float sum = bias[at / plane % channels];
  _Pragma("unroll 8") for (int split = 0; split < splits; ++split)
    sum += parts[split * elements + at];
  put(sum, dst, at, EPILOGUE);
}
