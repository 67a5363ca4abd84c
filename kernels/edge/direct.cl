// Direct convolution on register tiles. With groups, each has whole blocks of inputs and whole
// slabs of outputs; depthwise.cl takes the other kinds.
//
// weight  [output block][tap][input channel in its group, padded to 4][lane]
// grid    see place_of
#include "edge/tile.cl"

kernel void direct(global const src_t* restrict src, global const weight_t* restrict weight,
                   global dst_t* restrict dst, int strip, SIZE_PARAMETERS
                   EPILOGUE_PARAMETERS) {
  const Sizes size = {SIZES};
  const Place place = place_of(get_global_id(0), strip, slab_count(size));
  const Corner corner = corner_of(size, place.tile, ROWS, COLUMNS);
  if (corner.image >= size.images) return;
  const int depth = ceil_div(size.inputs, 4), taps = size.kernel_y * size.kernel_x;
  const int group = 4 * real_block(size, place.slab * BLOCKS) / size.outputs;

  int filters[BLOCKS];
  UNROLL for (int b = 0; b < BLOCKS; ++b)
    filters[b] = real_block(size, place.slab * BLOCKS + b) * taps * depth * 16;
  Sums sums;
  clear_sums(&sums);
  for (int tap_y = 0; tap_y < size.kernel_y; ++tap_y) {
#if FIXED_WINDOW
    // Unrolled innermost, a row's taps share their loads.
    for (int block = 0; block < depth; ++block)
      UNROLL for (int tap_x = 0; tap_x < size.kernel_x; ++tap_x) {
#else
    // Channels innermost, so that a tap's addresses are worked out once.
    for (int tap_x = 0; tap_x < size.kernel_x; ++tap_x)
      for (int block = 0; block < depth; ++block) {
#endif
        part_t x[PIXELS];
        UNROLL for (int p = 0; p < PIXELS; ++p) {
          const int pixel = tile_pixel_under(size, corner, p, tap_y, tap_x);
          x[p] = load_padded(src, size, corner.image, 4 * (group * depth + block), pixel);
        }
        const int tap = tap_y * size.kernel_x + tap_x;
        multiply(&sums, x, weight, filters, (tap * depth + block) * 16);
      }
  }
  finish_tile(&sums, dst, size, corner, place.slab, EPILOGUE);
}
