// An int8 convolution on NVIDIA's tensor cores, for weights without a zero point.
//
// src      NHWC, with a multiple of 16 channels in each group
// dst      NHWC
// weight   as in large/warp_products.cl; the four arrays have each group padded to blocks of 16
// Codes are multiplied as they are, and `starts` makes up for their zero point.
#include "int8/layer.cl"
#include "large/warp_products.cl"

kernel GROUP_OF(ITEMS) void tensor_core(global const uchar* restrict src,
                                        global const uint4* restrict weight,
                                        global result_t* restrict dst, SIZE_PARAMETERS
                                        global const uint4* restrict starts,
                                        global const float4* restrict multipliers,
                                        global const float4* restrict offsets,
                                        global const Coding* restrict coding) {
  local uint4 shared[LOCAL_BYTES / sizeof(uint4)];
  const Sizes size = {SIZES};
  Sums sums;
  const Share own = share_of(size);
  sum_products(sums, own, shared, src, weight, coding->zeros[0] * 0x01010101u, size);
  const uint lane = get_local_id(0) % 32;
  const int first = own.first_block * 16 + lane % 4 * 4, group = own.tile.group;
  int at[2 * WARP_ROWS];
  UNROLL for (int i = 0; i < 2 * WARP_ROWS; ++i) {
    const int pixel = own.first_pixel + i * 8 + lane / 4;
    at[i] = destination_of(pixel, group * size.outputs + first, own.tile, size);
  }
  EACH_BLOCK(b) {
    const int channel = first + b * 16, four = (group * round_up(size.outputs, 16) + channel) / 4;
    if (channel >= size.outputs) continue;
    const uint4 start = starts[four];
    const float4 multiplier = multipliers[four], offset = offsets[four];
    UNROLL for (int i = 0; i < 2 * WARP_ROWS; ++i) {
      // Unsigned, since the parts may wrap where their sum does not.
      const int4 sum = as_int4(as_uint4(channels_of(sums, i, b)) + start);
      if (at[i] >= 0)
        finish(sum, multiplier, offset, coding, dst + at[i] + b * 16, 1, size.outputs - channel);
    }
  }
}
