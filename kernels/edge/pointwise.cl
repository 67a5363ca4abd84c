// 1x1 convolution with no padding. With a filter bank for each image it is Winograd's batched GEMM.
//
// weight  [bank][output block][input channel, padded to 4][lane]
// bank_step  elements between one image's weights and the next one's; 0 if they share them
// grid    see place_of. Tiles run on over the ends of rows: ROWS is 1.
#include "edge/tile.cl"

kernel void pointwise(global const src_t* restrict src, global const weight_t* restrict weight,
                      global dst_t* restrict dst, int strip, int bank_step, SIZE_PARAMETERS
                      EPILOGUE_PARAMETERS) {
  const Sizes size = {SIZES};
  Sizes line = size;
  line.out_width *= size.out_height;
  line.out_height = 1;
  const Place place = place_of(get_global_id(0), strip, slab_count(size));
  const Corner corner = corner_of(line, place.tile, 1, COLUMNS);
  if (corner.image >= size.images) return;
  const int depth = ceil_div(size.inputs, 4);

  int filters[BLOCKS], pixels[PIXELS];
  UNROLL for (int b = 0; b < BLOCKS; ++b)
    filters[b] = corner.image * bank_step + real_block(size, place.slab * BLOCKS + b) * depth * 16;
  UNROLL for (int p = 0; p < PIXELS; ++p) {
    const uint out = min(corner.x + p, line.out_width - 1);  // a ragged tile rereads its last pixel
    pixels[p] = out;
    if (size.stride_y > 1 || size.stride_x > 1)
      pixels[p] = out / size.out_width * size.stride_y * size.width +
                  out % size.out_width * size.stride_x;
  }
  Sums sums;
  clear_sums(&sums);
  for (int block = 0; block < depth; ++block) {
    part_t x[PIXELS];
    UNROLL for (int p = 0; p < PIXELS; ++p)
      x[p] = load_inputs(src, size, corner.image, 4 * block, pixels[p]);
    multiply(&sums, x, weight, filters, block * 16);
  }
  finish_tile(&sums, dst, line, corner, place.slab, EPILOGUE);
}
