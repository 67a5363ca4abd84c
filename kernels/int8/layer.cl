// What the int8 convolutions share.
//
// options  REAL: 1 to write floats. DENSE_DST: 1 if four channels are one aligned vector there
#include "common/padding.cl"
#include "int8/coding.cl"

#if REAL
#define result_t float
#define result4_t float4
#else
#define result_t uchar
#define result4_t uchar4
#endif

#define AXIS(a) int a##_size, int a##_outputs, int a##_taps, int a##_stride, int a##_gap, int a##_pad

// The four arrays have a value for each output channel, with each group's padded to whole items.
#define LAYER_PARAMETERS                                                                       \
  global const uchar *src, STRIDES(src), global result_t *dst, STRIDES(dst),                   \
      global const int4 *starts, global const float4 *multipliers, global const float4 *offsets, \
      global const int4 *weight_zeros, global const Coding *coding, int images, int groups,    \
      int channels, int outputs, AXIS(y), AXIS(x), int padding

INLINE void finish(int4 sum, float4 multiplier, float4 offset, global const Coding* coding,
                   global result_t* to, int step, int count) {
  const float4 scaled = convert_float4(sum) * multiplier + offset;
#if REAL
  const float4 value = scaled;
#else
  const uchar4 value = to_codes(scaled, coding);
#endif
  if (DENSE_DST) {
    *(global result4_t*)to = value;
  } else {
    SCATTER(value, to, step, count);
  }
}
