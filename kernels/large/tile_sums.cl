// A warp's sums on the tensor cores, and where they belong. int8 keeps integers in the floats' bits.
//
// options  WARP_ROWS: a warp's blocks of 16 pixels; WARP_BLOCKS: its blocks of 16 outputs
//          CHANNEL_WARPS: how many warps share out a tile's outputs; STORE_WIDTH: see tile_output.cl
#include "large/patch.cl"

#define INTERLEAVED (DST_LAYOUT == NCHW && STORE_WIDTH > 1)

typedef float Sums[WARP_ROWS][WARP_BLOCKS][8];
#define EACH_BLOCK(b) UNROLL for (int b = 0; b < WARP_BLOCKS; ++b)
#define EACH_ROW(r) UNROLL for (int r = 0; r < WARP_ROWS; ++r)

// Which of a warp's pixels this lane points at when row block r is loaded.
//
// INTERLEAVED gives lane 4g + t the g-th STORE_WIDTH neighbours, of one row block or of a pair.
// Each lane has them in an order of its own, so that the rows of one matrix miss each other's banks.
INLINE int loaded_pixel(int r) {
  const uint row = get_local_id(0) % 16, g = row % 8, i = 2 * r + row / 8;
  if (!INTERLEAVED) return 8 * i + g;
  return (i / STORE_WIDTH * 8 + g) * STORE_WIDTH + (i % STORE_WIDTH ^ g * STORE_WIDTH / 8);
}

// Where in dst a pixel of the tile goes, or -1.
INLINE int destination_of(uint pixel, int channel, Tile tile, Sizes size) {
  const bool in_tile = pixel < TILE_PIXELS;
  pixel += tile.skipped;
  const int x = tile.column + take(&pixel, TILE_COLUMNS);
  uint image = tile.row + pixel;
  int y = take(&image, tile.image_rows) * ROW_PHASES;
  y += take(&image, ROW_PHASES);
  const int at = dst_at(image, channel, y * size.out_width + x, all_outputs(size), out_plane(size));
  return in_tile & x < size.out_width & y < size.out_height & image < size.images ? at : -1;
}

// Packing gave lane 4g + t the four channels from 4t, of the pixels g and g + 8.
INLINE float4 channels_of(Sums sums, int eighth, int block) {
  const float* sum = sums[eighth / 2][block] + eighth % 2 * 2;
  return (float4)(sum[0], sum[1], sum[4], sum[5]);
}
