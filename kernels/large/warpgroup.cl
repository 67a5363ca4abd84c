// Convolution on Hopper's tensor cores, through the matrix instruction of four warps.
//
// A work group stays on its compute unit and takes every TILE_STRIDE-th tile. Its last FETCHERS
// items fill a ring in local memory, each place with one stage's patch (see patch.cl) and weights.
// The others multiply what is there and store the results, while the next tile is being fetched.
//
// src, dst  NCHW or NHWC
// weight    [group][channel tile][stage][step][8 outputs][chunk][output], scaled for tile_output.cl
// grid      min(TILES, TILE_STRIDE) work groups
// options   PIXEL_WARPS: a multiple of four; STAGES; STEPS: of a stage; RING: how many places
//           AHEAD: how many stages a fetcher holds in registers
//           EARLY: 1 to load pixels a step early, while the products keep local memory busy
//           FETCHER_REGISTERS, MULTIPLIER_REGISTERS: how the items share out the group's
//           RESIDENT: 1 if each place of the ring always has the same weights
#include "large/tile_output.cl"
#include "large/hopper.cl"

#define MULTIPLIERS (32 * PIXEL_WARPS)
#define STEP_SLOTS (32 * WARP_BLOCKS)
#define WEIGHT_SLOTS (STEPS * STEP_SLOTS)
#define ROLLED _Pragma("unroll 1")

typedef struct {
  uint4 weights[RING][WEIGHT_SLOTS];
  uint4 patches[RING][PATCH_SLOTS];
  uint4 turns[LARGER(1, PIXEL_WARPS * TURN_SLOTS)];
  float bias[HOLDS_BIAS ? 32 * WARP_BLOCKS : 4];
  Gate filled[RING], emptied[RING];
} Ring;

typedef struct {
  uint place, lap;
} Cursor;

INLINE void advance(Cursor* cursor) {
  if (++cursor->place == RING) cursor->place = 0, ++cursor->lap;
}

INLINE int channel_tiles(Sizes size) { return ceil_div(size.outputs, 16 * WARP_BLOCKS); }

// Waits for the next place to be free, and sends for its weights.
INLINE void claim(local Ring* ring, Cursor at, global const uint4* weights) {
  wait_at(ring->emptied + at.place, ~at.lap & 1);
  if (get_local_id(0) == MULTIPLIERS && !(RESIDENT && at.lap))
    copy_block(ring->weights[at.place], weights, 16 * WEIGHT_SLOTS, ring->filled + at.place);
}

INLINE void fetch_tiles(local Ring* ring, global const Bits* restrict src,
                        global const uint4* restrict weight, Sizes size) {
#if FETCHER_REGISTERS < MULTIPLIER_REGISTERS
  KEEP_REGISTERS(FETCHER_REGISTERS);
#endif
  Cursor at = {0, 0};
  ROLLED for (uint index = get_group_id(0); index < TILES; index += TILE_STRIDE) {
    const Tile tile = tile_at(index, channel_tiles(size), size);
    global const uint4* weights =
        weight + (tile.group * channel_tiles(size) + tile.channel_tile) * STAGES * WEIGHT_SLOTS;
    Source sources[FETCH_RUNS];
    const int sharer = find_sources(sources, get_local_id(0) % FETCHERS, tile, size);
    const int channel = sharer * CHUNK_CHANNELS;
    Chunk chunks[AHEAD][FETCH_RUNS][FETCH_CHUNKS];
    UNROLL for (int s = 0; s < AHEAD; ++s)
      fetch(chunks[s], src, sources, s * STAGE_CHANNELS + channel, ALL_PARTS, true, size);
    if (index < TILE_STRIDE) MEET();  // the gates were opened meanwhile
    ROLLED for (int first = 0; first < STAGES; first += AHEAD) {
      UNROLL for (int held = 0; held < AHEAD; ++held) {
        const int s = first + held;
        if (STAGES % AHEAD && s >= STAGES) continue;
        claim(ring, at, weights + s * WEIGHT_SLOTS);
        stage(ring->patches[at.place] + sharer * PLANE_SLOTS, chunks[held], sources, size);
        arrive(ring->filled + at.place);
        advance(&at);
        const int next = (s + AHEAD) * STAGE_CHANNELS + channel;
        if (s + AHEAD < STAGES) fetch(chunks[held], src, sources, next, ALL_PARTS, true, size);
      }
    }
  }
}

// Multiplies one stage. The assembler keeps a product's registers from other uses only up to the
// next branch, so every product has ended when this returns.
INLINE void multiply_stage(Sums sums, local Ring* ring, uint place, const int* slots) {
  const bool second = get_local_id(0) % 32 >= 16;
  uint4 pixels[STEPS][WARP_ROWS];
  EACH_ROW(r) PIN_SUMS(sums[r]);
  UNROLL for (int step = -EARLY; step < STEPS; ++step) {
    const int loaded = step + EARLY;
    if (loaded < STEPS)
      EACH_ROW(r) pixels[loaded][r] = load_pixels(ring->patches[place] + slots[r], loaded, second);
    if (step < 0) continue;
    BEGIN_PRODUCTS();
    EACH_ROW(r) multiply_tile(sums[r], pixels[step][r], ring->weights[place], step * STEP_SLOTS);
    END_PRODUCTS();
    if (loaded + 1 < STEPS) AWAIT_PRODUCTS(1);
  }
  AWAIT_PRODUCTS(0);
  EACH_ROW(r) PIN_SUMS(sums[r]);
}

INLINE Blocks blocks_of(Tile tile, local Ring* ring, global const float* bias, Sizes size) {
  return blocks_from(tile.channel_tile * WARP_BLOCKS, tile, bias, ring->bias, size);
}

// For a work group whose tiles all have the same outputs. The patches push it out of the cache.
INLINE void hold_bias(local Ring* ring, global const float* bias, Sizes size) {
  const Tile tile = tile_at(get_group_id(0), channel_tiles(size), size);
  const Blocks blocks = blocks_of(tile, ring, bias, size);
  for (int at = get_local_id(0); at < 32 * WARP_BLOCKS; at += MULTIPLIERS)
    ring->bias[at] = blocks.finish[min(at / 32, blocks.last) * 32 + at % 32];
  MEET_FIRST(MULTIPLIERS);
}

INLINE void multiply_tiles(local Ring* ring, uint warp, global dst_t* restrict dst, Sizes size,
                           EPILOGUE_PARAMETERS) {
  MEET();
  if (HOLDS_BIAS) hold_bias(ring, bias, size);
#if FETCHER_REGISTERS < MULTIPLIER_REGISTERS
  TAKE_REGISTERS(MULTIPLIER_REGISTERS);
#endif
  const uint lane = get_local_id(0) % 32;
  const int first_pixel = warp * WARP_ROWS * 16;
  Cursor at = {0, 0};
  ROLLED for (uint index = get_group_id(0); index < TILES; index += TILE_STRIDE) {
    const Tile tile = tile_at(index, channel_tiles(size), size);
    const Blocks blocks = blocks_of(tile, ring, bias, size);
    prefetch_ends(tile, first_pixel, blocks, size, EPILOGUE);
    int slots[WARP_ROWS];
    Sums sums;
    EACH_ROW(r) {
      slots[r] = pixel_slot(first_pixel + loaded_pixel(r), tile);
      EACH_BLOCK(b) UNROLL for (int i = 0; i < 8; ++i) sums[r][b][i] = 0.0f;
    }
    ROLLED for (int s = 0; s < STAGES; ++s, advance(&at)) {
      wait_at(ring->filled + at.place, at.lap & 1);
      multiply_stage(sums, ring, at.place, slots);
      if (lane == 0) arrive(ring->emptied + at.place);
    }
    local float* turn = (local float*)(ring->turns + warp * TURN_SLOTS);
    store_sums(sums, turn, tile, first_pixel, blocks, 0, dst, size, EPILOGUE);
  }
}

kernel GROUP_OF(MULTIPLIERS + FETCHERS) void warpgroup(global const Bits* restrict src,
                                                       global const uint4* restrict weight,
                                                       global dst_t* restrict dst,
                                                       OUTPUT_PARAMETERS) {
  local Ring ring __attribute__((aligned(128)));
  const Sizes size = {SIZES};
  const uint item = get_local_id(0), warp = uniform_in_warp(item / 32);
  if (item == 0) {
    UNROLL for (int place = 0; place < RING; ++place) {
      open_gate(ring.filled + place, FETCHERS);
      open_gate(ring.emptied + place, PIXEL_WARPS);
    }
    PUBLISH_GATES();
  }
  if (warp >= PIXEL_WARPS) fetch_tiles(&ring, src, weight, size);
  else multiply_tiles(&ring, warp, dst, size, EPILOGUE);
}
