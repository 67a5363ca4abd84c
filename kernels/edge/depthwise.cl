// Convolution in which each lane of a block reads its own input channels.
//
// weight   [output block][tap][input channel in its group][lane]
// grid     see place_of; BLOCKS is 1
// options  GATHER: 0 for one input and one output a group, where a vector load serves four lanes;
//          1 for any groups. Zero weights across a block would let a NaN into other groups.
#include "edge/tile.cl"

// `channels` names each lane's.
INLINE part_t load_lanes(global const src_t* src, Sizes size, int image, int4 channels, int pixel) {
#if GATHER
#define LANE(channel) \
  LOAD(SRC_TYPE, src, src_at(image, channel, max(pixel, 0), all_inputs(size), in_plane(size)))
  const float4 value =
      (float4)(LANE(channels.x), LANE(channels.y), LANE(channels.z), LANE(channels.w));
  return pixel < 0 ? (float4)0.0f : value;
#else
  return load_padded(src, size, image, channels.x, pixel);
#endif
}

kernel void depthwise(global const src_t* restrict src, global const weight_t* restrict weight,
                      global dst_t* restrict dst, int strip, SIZE_PARAMETERS
                      EPILOGUE_PARAMETERS) {
  const Sizes size = {SIZES};
  const Place place = place_of(get_global_id(0), strip, slab_count(size));
  const Corner corner = corner_of(size, place.tile, ROWS, COLUMNS);
  if (corner.image >= size.images) return;
  const int block = real_block(size, place.slab), depth = GATHER ? size.inputs : 1;
  const int4 channels = min(4 * block + (int4)(0, 1, 2, 3), (int4)(all_outputs(size) - 1));
  const int4 first = GATHER ? channels / size.outputs * depth : channels;
  weight += block * size.kernel_y * size.kernel_x * depth * 4;

  Sums sums;
  clear_sums(&sums);
  for (int tap_y = 0; tap_y < size.kernel_y; ++tap_y) {
    UNROLL_WINDOW for (int tap_x = 0; tap_x < size.kernel_x; ++tap_x) {
      for (int channel = 0; channel < depth; ++channel, weight += 4) {
        const part_t w = load_weights(weight, 0);
        UNROLL for (int p = 0; p < PIXELS; ++p) {
          const int pixel = tile_pixel_under(size, corner, p, tap_y, tap_x);
          sums.part[p] += w * load_lanes(src, size, corner.image, first + channel, pixel);
        }
        end_step(&sums);
      }
    }
  }
  finish_tile(&sums, dst, size, corner, place.slab, EPILOGUE);
}
