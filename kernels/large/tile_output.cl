// Ends a warp's sums from the tensor cores as real numbers.
//
// bias     [group][block of 16 outputs][the biases, then what each filter was divided by]
// options  TURN_SLOTS: a warp's part of local memory while its results change lanes
//          STORE_WIDTH: how many pixels one NCHW store takes, 1 or 4
#include "large/output.cl"
#include "large/tile_sums.cl"

// Where a channel's 32 pixels lie while they change lanes. The gaps spread the banks.
INLINE int turn_row(int channel) { return channel * 32 + channel / 4 * 8; }

// Four channels of one NHWC pixel; `left` of them exist.
INLINE void store_channels(float4 sum, global dst_t* restrict dst, int at, int left, Sizes size,
                           EPILOGUE_PARAMETERS) {
  if (size.outputs % 4 == 0) {
    if (left > 0) put4(sum, dst, at, EPILOGUE);
    return;
  }
  if (left > 0) put(sum.x, dst, at, EPILOGUE);
  if (left > 1) put(sum.y, dst, at + 1, EPILOGUE);
  if (left > 2) put(sum.z, dst, at + 2, EPILOGUE);
  if (left > 3) put(sum.w, dst, at + 3, EPILOGUE);
}

#define ROW_PAIRS ((WARP_ROWS + 1) / 2)

// Each slice stores its own pairs of row blocks. NCHW results change lanes through `turn`, so that
// a store covers 32 neighbouring pixels.
INLINE void store_sums(Sums sums, local float* turn, Tile tile, int first_pixel, int first_block,
                       int slice, global dst_t* restrict dst, Sizes size, EPILOGUE_PARAMETERS) {
  const uint lane = get_local_id(0) % 32;
  const int blocks = ceil_div(size.outputs, 16);
  const bool whole = size.outputs % (16 * WARP_BLOCKS * CHANNEL_WARPS) == 0;
  const int channel = tile.group * size.outputs + first_block * 16;
  // If no channel is missing, a constant that passes every test below.
  const int channels_left = whole ? 16 * WARP_BLOCKS + 12 : size.outputs - first_block * 16;
#if DST_LAYOUT == NHWC
  const int own_channel = lane % 4 * 4;
  int at[2 * WARP_ROWS];
  UNROLL for (int i = 0; i < 2 * WARP_ROWS; ++i) {
    at[i] = destination_of(first_pixel + i * 8 + lane / 4, channel + own_channel, tile, size);
    if (slice != i / 4 % SLICES) at[i] = -1;
  }
#else
  const int own_pixel = lane * STORE_WIDTH % 32, own_channel = lane * STORE_WIDTH / 32;
  int at[ROW_PAIRS];
  UNROLL for (int pair = 0; pair < ROW_PAIRS; ++pair) {
    const int pixel = pair * 32 + own_pixel;
    at[pair] = destination_of(first_pixel + pixel, channel + own_channel, tile, size);
    if (pixel >= 16 * WARP_ROWS) at[pair] = -1;
  }
#endif
  global const float* finish = bias + (tile.group * blocks * 32 + lane % 4 * 4);
  int next = min(first_block, blocks - 1) * 32;
  float4 next_offset = LOAD4(FLOAT32, finish, next), next_scale = LOAD4(FLOAT32, finish, next + 16);
  EACH_BLOCK(b) {
    const float4 offset = next_offset, scale = next_scale;
    next = (whole ? first_block + b + 1 : min(first_block + b + 1, blocks - 1)) * 32;
    if (b + 1 < WARP_BLOCKS)
      next_offset = LOAD4(FLOAT32, finish, next), next_scale = LOAD4(FLOAT32, finish, next + 16);
    const int left = channels_left - b * 16 - own_channel;
#if DST_LAYOUT == NHWC
    UNROLL for (int i = 0; i < 2 * WARP_ROWS; ++i) {
      const float4 sum = channels_of(sums, i, b) * scale + offset;
      if (at[i] >= 0) store_channels(sum, dst, at[i] + b * 16, left, size, EPILOGUE);
    }
#else
    UNROLL for (int pair = 0; pair < ROW_PAIRS; ++pair) {
      if (slice != pair % SLICES) continue;
      WARP_BARRIER();
      UNROLL for (int i = 0; i < 4; ++i) {
        if (4 * pair + i >= 2 * WARP_ROWS) continue;
        const float4 sum = channels_of(sums, 4 * pair + i, b) * scale + offset;
        local float* to = turn + turn_row(lane % 4 * 4) + i * 8 + lane / 4;
        to[0] = sum.x, to[32] = sum.y, to[64] = sum.z, to[96] = sum.w;
      }
      WARP_BARRIER();
      if (at[pair] < 0) continue;
      UNROLL for (int c = 0; c < 16; c += STORE_WIDTH) {
        if (c >= left) continue;
        local const float* from = turn + turn_row(c) + lane * STORE_WIDTH;
        const int to = at[pair] + (b * 16 + c) * out_plane(size);
        if (STORE_WIDTH == 4) put4(*(local const float4*)from, dst, to, EPILOGUE);
        else put(*from, dst, to, EPILOGUE);
      }
    }
#endif
  }
}
