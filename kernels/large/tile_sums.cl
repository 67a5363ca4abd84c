// A warp's sums on the tensor cores, and where they belong. int8 keeps integers in the floats' bits.
//
// options  WARP_ROWS: a warp's blocks of 16 pixels; WARP_BLOCKS: its blocks of 16 outputs
//          CHANNEL_WARPS: how many warps share out a tile's outputs
#include "large/patch.cl"

typedef float Sums[WARP_ROWS][WARP_BLOCKS][8];
#define EACH_BLOCK(b) UNROLL for (int b = 0; b < WARP_BLOCKS; ++b)
#define EACH_ROW(r) UNROLL for (int r = 0; r < WARP_ROWS; ++r)

// Where in dst a pixel of the tile goes, or -1.
INLINE int destination_of(uint pixel, int channel, Tile tile, Sizes size) {
  const int x = tile.column + take(&pixel, TILE_COLUMNS);
  uint image = tile.row + pixel;
  int y = take(&image, tile.image_rows) * ROW_PHASES;
  y += take(&image, ROW_PHASES);
  if (pixel >= TILE_ROWS || x >= size.out_width || y >= size.out_height || image >= size.images)
    return -1;
  return dst_at(image, channel, y * size.out_width + x, all_outputs(size), out_plane(size));
}

// Packing gave lane 4g + t the four channels from 4t, of the pixels g and g + 8.
INLINE float4 channels_of(Sums sums, int eighth, int block) {
  const float* sum = sums[eighth / 2][block] + eighth % 2 * 2;
  return (float4)(sum[0], sum[1], sum[4], sum[5]);
}
