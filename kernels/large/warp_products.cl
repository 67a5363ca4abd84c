// One tile's sums by the matrix instruction of single warps.
//
// A work group multiplies one stage of its patch (see patch.cl) while the next is on its way.
// Weights lie as the instruction wants them and go straight to registers, AHEAD steps early.
//
// weight   [group][block of 16 outputs][step][lane]
// grid     work groups by (channel tile, column tile, row tile, group)
// options  PIXEL_WARPS; STAGES; STEPS: of a stage; AHEAD; LOCAL_BYTES: of `shared`
#include "large/tile_sums.cl"

#define SLICE_ITEMS (32 * PIXEL_WARPS * CHANNEL_WARPS)
#define ITEMS (SLICES * SLICE_ITEMS)

// Leaves the totals of row block r with slice r / 2 % SLICES.
INLINE void join_slices(Sums sums, local float4* shared, int slice, int item) {
  EACH_ROW(r) {
    barrier(CLK_LOCAL_MEM_FENCE);
    UNROLL for (int v = 0; v < 2 * WARP_BLOCKS; ++v) {
      const float* sum = sums[r][v / 2] + v % 2 * 4;
      if (slice != r / 2 % SLICES)
        shared[v * ITEMS + slice * SLICE_ITEMS + item] = (float4)(sum[0], sum[1], sum[2], sum[3]);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    if (slice != r / 2 % SLICES) continue;
    UNROLL for (int v = 0; v < 2 * WARP_BLOCKS; ++v) {
      float* sum = sums[r][v / 2] + v % 2 * 4;
      UNROLL for (int s = 1; s < SLICES; ++s) {
        const float4 other = shared[v * ITEMS + (r / 2 + s) % SLICES * SLICE_ITEMS + item];
        sum[0] += other.x, sum[1] += other.y, sum[2] += other.z, sum[3] += other.w;
      }
    }
  }
}

// A warp's part of its tile.
typedef struct {
  Tile tile;
  int first_pixel, first_block, slice;
} Share;

INLINE Share share_of(Sizes size) {
  const int channel_tiles = ceil_div(size.outputs, 16 * WARP_BLOCKS * CHANNEL_WARPS);
  const Tile tile = tile_at(get_group_id(0), channel_tiles, size);
  uint warp = get_local_id(0) / 32;
  const int first_block =
      (tile.channel_tile * CHANNEL_WARPS + take(&warp, CHANNEL_WARPS)) * WARP_BLOCKS;
  const int first_pixel = take(&warp, PIXEL_WARPS) * WARP_ROWS * 16;
  return (Share){tile, first_pixel, first_block, take(&warp, SLICES)};
}

// `padding` is a word of what lies beyond the image.
INLINE void sum_products(Sums sums, Share own, local uint4* shared, global const Bits* restrict src,
                         global const uint4* restrict weight, uint padding, Sizes size) {
  const uint item = get_local_id(0), lane = item % 32;
  const int blocks = ceil_div(size.outputs, 16), slice = own.slice;
  const Tile tile = own.tile;
  Source sources[FETCH_RUNS];
  const int sharer = find_sources(sources, item, tile, size);
  UNROLL for (int p = 0; p < FETCH_RUNS; ++p) sources[p].padding = padding;
  Chunk chunks[FETCH_RUNS][FETCH_CHUNKS];
  fetch(chunks, src, sources, sharer * CHUNK_CHANNELS, ALL_PARTS, true, size);

  global const uint4* filters[WARP_BLOCKS];
  uint4 ring[AHEAD][WARP_BLOCKS];
  EACH_BLOCK(b) {
    const int block = tile.group * blocks + min(own.first_block + b, blocks - 1);
    filters[b] = weight + ((block * STAGES * SLICES + slice) * STEPS * 32 + lane);
    UNROLL for (int step = 0; step < AHEAD; ++step) ring[step][b] = filters[b][step * 32];
  }
  int slots[WARP_ROWS];
  EACH_ROW(r) {
    slots[r] = slice * CHUNKS * PLANE_SLOTS + pixel_slot(own.first_pixel + loaded_pixel(r), tile);
    EACH_BLOCK(b) UNROLL for (int i = 0; i < 8; ++i) sums[r][b][i] = 0.0f;
  }

  _Pragma("unroll 1") for (int s = 0; s < STAGES; ++s) {
    local uint4* patch = shared + (s & 1) * PATCH_SLOTS;
    stage(patch + sharer * PLANE_SLOTS, chunks, sources, size);
    barrier(CLK_LOCAL_MEM_FENCE);
    const bool more = s + 1 < STAGES;
    const int next = (s + 1) * STAGE_CHANNELS + sharer * CHUNK_CHANNELS;
    if (FETCH_STEPS == 1 && more) fetch(chunks, src, sources, next, ALL_PARTS, true, size);
    UNROLL for (int step = 0; step < STEPS; ++step) {
      if (FETCH_STEPS > 1 && step < FETCH_STEPS)
        fetch(chunks, src, sources, next, step, more, size);
      uint4* held = ring[step % AHEAD];
      EACH_ROW(r) {
        const uint4 pixels = load_pixels(patch + slots[r], step, lane >= 16);
        EACH_BLOCK(b) {
          multiply_matrices(sums[r][b], pixels, held[b].lo);
          multiply_matrices(sums[r][b] + 4, pixels, held[b].hi);
        }
      }
      EACH_BLOCK(b) {
        if (step + AHEAD < STEPS) held[b] = filters[b][(step + AHEAD) * 32];
        else if (more) held[b] = filters[b][(SLICES * STEPS + step % AHEAD) * 32];
      }
    }
    EACH_BLOCK(b) filters[b] += SLICES * STEPS * 32;
  }
  if (SLICES > 1) join_slices(sums, (local float4*)shared, slice, item % SLICE_ITEMS);
}
