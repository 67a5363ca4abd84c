// A register tile: ROWS by COLUMNS pixels of BLOCKS blocks of four channels. No local memory.
//
// options  BLOCKS: 1 or 2; ROWS, COLUMNS: 1, 2 or 4; WEIGHT_TYPE: FLOAT32 or FLOAT16
//          FIXED_WINDOW: 1 if the window's sizes are compiled in
//          HALF needs the weights in FLOAT16, and the input too, in a blocked layout
#define PIXELS (ROWS * COLUMNS)
#define SUMS (PIXELS * BLOCKS)
#define WIDE(type) type##4
#include "common/epilogue.cl"
#include "edge/places.cl"
#include "edge/sums.cl"

#define weight_t STORED(WEIGHT_TYPE)
#if FIXED_WINDOW
#define UNROLL_WINDOW UNROLL
#else
#define UNROLL_WINDOW
#endif

INLINE part_t load_weights(global const weight_t* weight, int at) {
#if HALF
  return *(global const half4*)(weight + at);
#else
  return LOAD4(WEIGHT_TYPE, weight, at);
#endif
}

INLINE part_t load_inputs(global const src_t* src, Sizes size, int image, int channel, int pixel) {
  const int pixels = in_plane(size);
#if HALF
  return *(global const half4*)(src + src_at(image, channel, pixel, all_inputs(size), pixels));
#else
  return load_src_channels(src, image, channel, pixel, all_inputs(size), pixels);
#endif
}

// The load is unconditional, so that the compiler can share it between unrolled taps.
INLINE part_t load_padded(global const src_t* src, Sizes size, int image, int channel, int pixel) {
  const part_t value = load_inputs(src, size, image, channel, max(pixel, 0));
  return pixel < 0 ? (part_t)0 : value;
}

INLINE int tile_pixel_under(Sizes size, Corner corner, int p, int tap_y, int tap_x) {
  return pixel_under(size, corner.y + p / COLUMNS, corner.x + p % COLUMNS, tap_y, tap_x);
}

INLINE int slab_count(Sizes size) {
  return ceil_div(stored_channels(DST_LAYOUT, all_outputs(size)), 4 * BLOCKS);
}

// A block past the last real one computes that one again, and stores zeros or nothing.
INLINE int real_block(Sizes size, int block) { return min(block, (all_outputs(size) - 1) / 4); }

// One step: four input channels of each pixel, by the 4x4 weights that start at `at[b] + offset`.
INLINE void multiply(Sums* sums, const part_t* x, global const weight_t* weight, const int* at,
                     int offset) {
  UNROLL for (int b = 0; b < BLOCKS; ++b) {
    part_t w[4];
    UNROLL for (int i = 0; i < 4; ++i) w[i] = load_weights(weight + at[b] + offset, 4 * i);
    UNROLL for (int p = 0; p < PIXELS; ++p) {
      part_t sum = sums->part[b * PIXELS + p];
      sum += x[p].x * w[0];
      sum += x[p].y * w[1];
      sum += x[p].z * w[2];
      sum += x[p].w * w[3];
      sums->part[b * PIXELS + p] = sum;
    }
  }
  end_step(sums);
}

INLINE void finish_tile(const Sums* sums, global dst_t* dst, Sizes size, Corner corner, int slab,
                        EPILOGUE_PARAMETERS) {
  UNROLL for (int i = 0; i < SUMS; ++i) {
    const int channel = 4 * (slab * BLOCKS + i / PIXELS);
    const int y = corner.y + i % PIXELS / COLUMNS, x = corner.x + i % COLUMNS;
    if (channel < stored_channels(DST_LAYOUT, all_outputs(size)) && y < size.out_height &&
        x < size.out_width)
      finish_channels(sum_of(sums, i), dst, corner.image, channel, y * size.out_width + x,
                      all_outputs(size), out_plane(size), EPILOGUE);
  }
}
