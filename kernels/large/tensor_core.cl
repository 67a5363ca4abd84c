// Convolution on NVIDIA's tensor cores, in one launch from the caller's layout and type.
//
// src, dst  NCHW or NHWC
// weight    each filter divided by its scale, as in warp_products.cl
#include "large/tile_output.cl"
#include "large/warp_products.cl"

kernel GROUP_OF(ITEMS) void tensor_core(global const Bits* restrict src,
                                        global const uint4* restrict weight,
                                        global dst_t* restrict dst,
                                        SIZE_PARAMETERS OUTPUT_PARAMETERS) {
  local uint4 shared[LOCAL_BYTES / sizeof(uint4)];
  const Sizes size = {SIZES};
  Sums sums;
  const Share own = share_of(size);
  const Blocks blocks = blocks_from(own.first_block, own.tile, bias, 0, size);
  prefetch_ends(own.tile, own.first_pixel, blocks, size, EPILOGUE);
  sum_products(sums, own, shared, src, weight, 0, size);
  if (TURN_SLOTS) barrier(CLK_LOCAL_MEM_FENCE);
  local float* turn = (local float*)(shared + get_local_id(0) / 32 * TURN_SLOTS);
  store_sums(sums, turn, own.tile, own.first_pixel, blocks, own.slice, dst, size, EPILOGUE);
}
