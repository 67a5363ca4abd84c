// Direct convolution for Intel GPUs. A subgroup makes COLUMNS pixels of 16 output channels, one to
// a lane. In a step each lane fetches one of 16 terms of the sum, and shuffles hand it to the rest.
//
// weight     [bank][output block][step][term][lane]; with HALF, [...][step][term / 2][lane][2]
// bank_step  elements between one image's weights and the next one's; 0 if they share them
// grid       (16 * SPLIT for each index of place_of)
// options    LANES: 16; COLUMNS: 2, 4 or 8; SUBGROUPS: in a work group
//            SPLIT: subgroups that share a tile's steps, and add up through local memory
//            FEW: 0 if a step is a tap's block of channels in NC16HW16;
//                 1 if terms run on from tap to tap, in any layout, so that no lane idles
//            BLOCK_READ: 1 for a float input without FEW
#define SUMS COLUMNS
#define WIDE(type) type
#include "common/epilogue.cl"
#include "edge/places.cl"
#include "edge/sums.cl"

// This lane's weight for each term of a step.
typedef union {
  uint8 words[sizeof(real) / 2];
  real terms[LANES];
} Weights;

INLINE Weights load_weights(global const real* weight) {
  Weights w;
  UNROLL for (int i = 0; i < sizeof(real) / 2; ++i)
    w.words[i] = intel_sub_group_block_read8((global const uint*)weight + i * 8 * LANES);
  return w;
}

// This lane's term for each column. `channel` is the lane's with FEW, and else its block's first.
INLINE void load_terms(global const src_t* src, Sizes size, Corner corner, int tap_y, int tap_x,
                       int channel, real* x) {
  UNROLL for (int p = 0; p < COLUMNS; ++p) {
    const int pixel = pixel_under(size, corner.y, corner.x + p, tap_y, tap_x);
    const int at = src_at(corner.image, channel, max(pixel, 0), size.inputs, in_plane(size));
#if BLOCK_READ
    const float value = as_float(intel_sub_group_block_read((global const uint*)(src + at)));
#else
    const float value = LOAD(SRC_TYPE, src, FEW ? at : at + get_sub_group_local_id());
#endif
    x[p] = pixel < 0 || tap_y >= size.kernel_y ? 0.0f : value;
  }
}

INLINE void multiply(Sums* sums, const real* x, global const real* weight) {
  const Weights w = load_weights(weight);
  UNROLL for (int i = 0; i < LANES; ++i) {
    UNROLL for (int p = 0; p < COLUMNS; ++p)
      sums->part[p] += intel_sub_group_shuffle(x[p], i) * w.terms[i];
  }
  end_step(sums);
}

// One of the SPLIT shares of a tile's sums.
INLINE void add_share(Sums* sums, global const src_t* src, global const real* bank, Sizes size,
                      Corner corner, int block, int share) {
  const int taps = size.kernel_y * size.kernel_x;
  real x[COLUMNS];
#if FEW
  const int steps = ceil_div(taps * size.inputs, LANES);
  for (int step = share; step < steps; step += SPLIT) {
    const uint term = step * LANES + get_sub_group_local_id(), tap = term / size.inputs;
    load_terms(src, size, corner, tap / size.kernel_x, tap % size.kernel_x, term % size.inputs, x);
    multiply(sums, x, bank + (block * steps + step) * LANES * LANES);
  }
#else
  const int depth = ceil_div(size.inputs, LANES);
  for (int tap = 0; tap < taps; ++tap) {
    for (int step = share; step < depth; step += SPLIT) {
      load_terms(src, size, corner, tap / size.kernel_x, tap % size.kernel_x, step * LANES, x);
      multiply(sums, x, bank + ((block * taps + tap) * depth + step) * LANES * LANES);
    }
  }
#endif
}

kernel __attribute__((intel_reqd_sub_group_size(LANES)))
__attribute__((reqd_work_group_size(LANES * SUBGROUPS, 1, 1))) void
subgroup(global const src_t* restrict src, global const real* restrict weight,
         global dst_t* restrict dst, int strip, int bank_step, SIZE_PARAMETERS
         EPILOGUE_PARAMETERS) {
  const Sizes size = {SIZES};
  const int lane = get_sub_group_local_id(), member = get_sub_group_id(), share = member % SPLIT;
  const int blocks = ceil_div(size.outputs, LANES);
  const Place place = place_of((get_group_id(0) * SUBGROUPS + member) / SPLIT, strip, blocks);
  const Corner corner = corner_of(size, place.tile, 1, COLUMNS);
  const bool wanted = corner.image < size.images;  // the others still have a barrier to reach

  Sums sums;
  clear_sums(&sums);
  if (wanted)
    add_share(&sums, src, weight + corner.image * bank_step, size, corner, place.slab, share);

#if SPLIT > 1
  local float shares[SUBGROUPS][COLUMNS][LANES];
  UNROLL for (int p = 0; p < COLUMNS; ++p) shares[member][p][lane] = sum_of(&sums, p);
  barrier(CLK_LOCAL_MEM_FENCE);
#endif
  const int channel = place.slab * LANES + lane;
  if (!wanted || share > 0 || channel >= stored_channels(DST_LAYOUT, size.outputs)) return;
  UNROLL for (int p = 0; p < COLUMNS; ++p) {
    float sum = sum_of(&sums, p);
#if SPLIT > 1
    UNROLL for (int other = 1; other < SPLIT; ++other) sum += shares[member + other][p][lane];
#endif
    if (corner.x + p >= size.out_width) continue;
    const int at = dst_at(corner.image, channel, corner.y * size.out_width + corner.x + p,
                          size.outputs, out_plane(size));
    if (channel < size.outputs) {
      finish(sum, dst, at, channel, EPILOGUE);
    } else {
      STORE(DST_TYPE, 0.0f, dst, at);
    }
  }
}
