// Ends a warp's sums from the tensor cores as real numbers.
//
// Nothing here branches on a lane: the compiler then keeps the sums in registers, and overlaps
// the loads and stores of a whole block.
// bias     [group][block of 16 outputs][the biases, then what each filter was divided by]
// options  STORE_WIDTH: how many neighbours in dst one store takes. With 8, packing has put
//            channels 8t to 8t + 3 of 32 in the first of two blocks, and the next four in the second
//          HOLDS_BIAS: 1 if the kernel keeps its tile's part of `bias` in local memory
//          TURN_SLOTS: a warp's part of local memory while its results change lanes, or 0
#include "large/output.cl"
#include "large/tile_sums.cl"

#define ROW_PAIRS ((WARP_ROWS + 1) / 2)
#define HALF_DST (sizeof(PASTE(BITS_, DST_TYPE)) == 2)
#define STORE_BYTES (STORE_WIDTH * (HALF_DST ? 2 : 4))
#define CLIPS_F_clip 1

// The activation. `worst` becomes the largest size met, or NaN, for the watch on overflow.
INLINE float activated(float sum, float* worst, ACTIVATION_PARAMETERS) {
#if PASTE(CLIPS_, ACTIVATION_FUNCTION)
  *worst = larger_or_nan(*worst, fabs(sum));
  if (alpha > 0.0f || beta < 0.0f) *worst = larger_or_nan(*worst, fmax(alpha, -beta));
  if (alpha > -INFINITY) sum = larger_or_nan(sum, alpha);
  return beta < INFINITY ? smaller_or_nan(sum, beta) : sum;
#else
  const float value = activate(sum, alpha, beta);
  *worst = larger_or_nan(*worst, fabs(fma(sum, 0.0f, value)));  // which may hide an infinity
  return value;
#endif
}

// Swaps a lane's interleaved pixels (see tile_sums.cl) into their order, or out of it.
INLINE uint4 reordered(uint4 words) {
  if (!INTERLEAVED) return words;
  const uint turn = get_local_id(0) % 32 * STORE_WIDTH / 32;
  if (HALF_DST)
    return (uint4)(chosen_bytes(words.x, words.y, 0x3210 ^ 0x2222 * turn),
                   chosen_bytes(words.x, words.y, 0x7654 ^ 0x2222 * turn), 0, 0);
  words = turn & 1 ? words.yxwz : words;
  return turn & 2 ? words.zwxy : words;
}

// STORE_WIDTH neighbours in dst.
typedef struct {
  global dst_t* at;
  bool exists;
  uint4 residual;
} Run;

// Several are found before any is stored, so that their loads overlap.
INLINE Run run_at(global dst_t* dst, global const dst_t* residual, int at, int step, bool exists) {
  exists &= at >= 0;
  const uint4 words = RESIDUAL ? load_words(residual + at + step, STORE_BYTES, exists) : 0;
  return (Run){dst + at + step, exists, words};
}

// Adds its residual to its sums, activates them, and stores them.
INLINE void store_run(Run run, const float* sums, float* worst, ACTIVATION_PARAMETERS) {
  const uint4 loaded = RESIDUAL ? reordered(run.residual) : 0;
  uint words[4] = {loaded.x, loaded.y, loaded.z, loaded.w};
  float values[8] = {0.0f};
  UNROLL for (int i = 0; i < STORE_WIDTH; ++i) {
    const float added = HALF_DST ? half_of(words[i / 2], i % 2) : as_float(words[i % 4]);
    values[i] = activated(RESIDUAL ? sums[i] + added : sums[i], worst, ACTIVATION);
  }
  UNROLL for (int i = 0; i < 4; ++i)
    words[i] = HALF_DST ? to_halves(values[2 * i], values[2 * i + 1]) : as_uint(values[i]);
  const uint4 stored = reordered((uint4)(words[0], words[1], words[2], words[3]));
  store_words(run.at, stored, STORE_BYTES, run.exists);
}

// A warp's blocks of outputs.
typedef struct {
  global const float* finish;  // their part of `bias`
  local const float* held;     // with HOLDS_BIAS, a copy of that part
  int last;                    // of those that exist, counted from the first
  int channel, channels;       // the first in dst, and how many exist from there on
} Blocks;

INLINE Blocks blocks_from(int first, Tile tile, global const float* bias, local const float* held,
                          Sizes size) {
  const int count = ceil_div(size.outputs, 16), real = min(first, count - 1);
  // If no channel is missing, constants that pass every test.
  const bool whole = size.outputs % (16 * WARP_BLOCKS * CHANNEL_WARPS) == 0;
  return (Blocks){bias + (tile.group * count + real) * 32, held,
                  whole ? WARP_BLOCKS : count - 1 - real, tile.group * size.outputs + first * 16,
                  whole ? 32 * WARP_BLOCKS : size.outputs - first * 16};
}

// Sends for the biases and an NHWC residual, which would otherwise be waited for at the end.
INLINE void prefetch_ends(Tile tile, int first_pixel, Blocks blocks, Sizes size,
                          EPILOGUE_PARAMETERS) {
  const int lane = get_local_id(0) % 32;
  if (!HOLDS_BIAS) prefetch_line(blocks.finish + min(lane % WARP_BLOCKS, blocks.last) * 32);
  if (!RESIDUAL || DST_LAYOUT != NHWC) return;
  UNROLL for (int pair = 0; pair < ROW_PAIRS; ++pair) {
    const int at = destination_of(first_pixel + 32 * pair + lane, blocks.channel, tile, size);
    UNROLL for (int c = 0; c < 16 * WARP_BLOCKS; c += HALF_DST ? 64 : 32)
      if (at >= 0 & c < blocks.channels) prefetch_line(residual + at + c);
  }
}

// Of a pair of row blocks: a lane's four pixels, with its four channels of block b.
INLINE void scaled_sums(float values[4][8], int first, Sums sums, int pair, int b, Blocks blocks) {
  const int own = get_local_id(0) % 4 * 4;
#if HOLDS_BIAS
  local const float4* finish = (local const float4*)(blocks.held + own) + b * 8;
  const float4 offset = finish[0], scale = finish[4];
#else
  global const float* finish = blocks.finish + own + min(b, blocks.last) * 32;
  const float4 offset = as_float4(load_words(finish, 16, true));
  const float4 scale = as_float4(load_words(finish + 16, 16, true));
#endif
  UNROLL for (int i = 0; i < 4; ++i) {
    const float4 sum = channels_of(sums, SMALLER(4 * pair + i, 2 * WARP_ROWS - 1), b);
    const float4 value = fma(sum, scale, offset);
    float* to = values[i] + first;
    to[0] = value.x, to[1] = value.y, to[2] = value.z, to[3] = value.w;
  }
}

#define PAIR_PARAMETERS                                                                    \
  Sums sums, int pair, local float *turn, Tile tile, int first_pixel, Blocks blocks,       \
      global dst_t *restrict dst, Sizes size, float *worst, EPILOGUE_PARAMETERS

#if DST_LAYOUT == NHWC
#define SPAN (STORE_WIDTH == 8 ? 2 : 1)  // blocks
#define EACH_RUN(i, c)                       \
  UNROLL for (int i = 0; i < 4; ++i)         \
  UNROLL for (int c = 0; c < 4; c += STORE_WIDTH) if (4 * pair + i < 2 * WARP_ROWS)

INLINE void store_pair(PAIR_PARAMETERS) {
  const int lane = get_local_id(0) % 32, own = lane % 4 * 4 * SPAN;
  int at[4];
  UNROLL for (int i = 0; i < 4; ++i)
    at[i] = destination_of(first_pixel + i * 8 + lane / 4, blocks.channel + own, tile, size);
  UNROLL for (int b = 0; b < WARP_BLOCKS; b += SPAN) {
    Run runs[4][4];
    EACH_RUN(i, c) {
      runs[i][c] = run_at(dst, residual, at[i], b * 16 + c, b * 16 + own + c < blocks.channels);
    }
    float values[4][8];
    UNROLL for (int s = 0; s < SPAN; ++s) scaled_sums(values, 4 * s, sums, pair, b + s, blocks);
    EACH_RUN(i, c) store_run(runs[i][c], values[i] + c, worst, ACTIVATION);
  }
}
#elif INTERLEAVED
#define EACH_RUN(i, c)                              \
  UNROLL for (int i = 0; i < 4; i += STORE_WIDTH)   \
  UNROLL for (int c = 0; c < 4; ++c) if (4 * pair + i < 2 * WARP_ROWS)

INLINE void store_pair(PAIR_PARAMETERS) {
  const int lane = get_local_id(0) % 32, own = lane % 4 * 4;
  int at[4];
  UNROLL for (int i = 0; i < 4; i += STORE_WIDTH) {
    const int pixel = first_pixel + i * 8 + lane / 4 * STORE_WIDTH;
    at[i] = destination_of(pixel, blocks.channel + own, tile, size);
  }
  EACH_BLOCK(b) {
    Run runs[4][4];
    EACH_RUN(i, c) {
      const bool exists = b * 16 + own + c < blocks.channels;
      runs[i][c] = run_at(dst, residual, at[i], (b * 16 + c) * out_plane(size), exists);
    }
    float values[4][8];
    scaled_sums(values, 0, sums, pair, b, blocks);
    EACH_RUN(i, c) {
      const float pixels[] = {values[0][c], values[1][c], values[2][c], values[3][c]};
      store_run(runs[i][c], pixels + i, worst, ACTIVATION);
    }
  }
}
#else
// Where a channel's 32 pixels lie while they change lanes. The gaps spread the banks.
INLINE int turn_row(int channel) { return channel * 32 + channel / 4 * 8; }

// Results change lanes through `turn`, so that a store covers 32 neighbouring pixels. A row block
// without a partner has 16, and half of the lanes then take its last eight channels.
INLINE void store_pair(PAIR_PARAMETERS) {
  const int pixels = 2 * pair + 1 < WARP_ROWS ? 32 : 16, channels = pixels / 2;
  const int lane = get_local_id(0) % 32, own = lane / pixels * channels;
  const int at = destination_of(first_pixel + lane % pixels, blocks.channel + own, tile, size);
  EACH_BLOCK(b) {
    Run runs[16];
    UNROLL for (int c = 0; c < 16; ++c) {
      const bool exists = b * 16 + own + c < blocks.channels;
      if (c < channels) runs[c] = run_at(dst, residual, at, (b * 16 + c) * out_plane(size), exists);
    }
    float values[4][8];
    scaled_sums(values, 0, sums, pair, b, blocks);
    WARP_BARRIER();
    UNROLL for (int i = 0; i < 4; ++i) UNROLL for (int c = 0; c < 4; ++c)
      if (i * 8 < pixels) turn[turn_row(lane % 4 * 4) + c * 32 + i * 8 + lane / 4] = values[i][c];
    WARP_BARRIER();
    UNROLL for (int c = 0; c < 16; ++c) {
      if (c >= channels) continue;
      const float sum = turn[turn_row(own) + turn_row(c) + lane % pixels];
      store_run(runs[c], &sum, worst, ACTIVATION);
    }
  }
}
#endif

// Each slice stores its own pairs of row blocks.
INLINE void store_sums(Sums sums, local float* turn, Tile tile, int first_pixel, Blocks blocks,
                       int slice, global dst_t* restrict dst, Sizes size, EPILOGUE_PARAMETERS) {
  float worst = 0.0f;
  UNROLL for (int pair = 0; pair < ROW_PAIRS; ++pair) {
    if (slice == pair % SLICES)
      store_pair(sums, pair, turn, tile, first_pixel + 32 * pair, blocks, dst, size, &worst,
                 EPILOGUE);
  }
#if HALF
  if (!(worst < (HALF_DST ? 65520.0f : INFINITY))) *overflow = 1;
#endif
}
