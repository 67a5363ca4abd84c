// Convolution on NVIDIA's tensor cores, in one launch from the caller's layout and type.
//
// A work group makes TILE_ROWS x TILE_COLUMNS pixels; rows run on from one image into the next.
// In each stage it rounds a few channels of the input patch under that tile into local memory, and
// every tap then reads the patch at its own offset, while the next stage's patch is on its way.
// A layer dilated down the rows takes each image as ROW_PHASES interleaved ones, undilated.
// Weights lie as the instruction wants them and go straight to registers, AHEAD steps early.
// A step is two chunks deep (see warp.cl): two chunks at one tap, or with CHUNKS 1 two taps.
//
// src, dst  NCHW or NHWC
// weight    [group][block of 16 outputs][step][lane], each filter divided by its scale
// bias      [group][block of 16 outputs][the biases, then the scales]
// grid      work groups by (channel tile, column tile, row tile, group)
// options   WARP_ROWS: a warp's blocks of 16 pixels; WARP_BLOCKS: its blocks of 16 outputs
//           PIXEL_WARPS, CHANNEL_WARPS; SLICES: sets of warps that share out a stage's channels
//           CHUNKS: a slice's share; CHUNK_CHANNELS; STAGES; STEPS; AHEAD; KERNEL_Y, KERNEL_X
//           LOCAL_BYTES; TURN_SLOTS: a warp's part of them while its results change lanes
//           SHARERS; FETCH_STEPS: over how many steps a patch's loads are spread
//           RUN: how many pixels of an NCHW row one load takes, 1 or 2
//           LEAD: how many columns a row starts early, to be aligned
//           STORE_WIDTH: how many pixels one NCHW store takes, 1 or 4
//           the patch's geometry, from patch.py
#include "common/sizes.cl"
#include "large/output.cl"
#include "large/warp.cl"

#define SLICE_ITEMS (32 * PIXEL_WARPS * CHANNEL_WARPS)
#define ITEMS (SLICES * SLICE_ITEMS)
#define TAPS (KERNEL_Y * KERNEL_X)
#define STAGE_CHUNKS (SLICES * CHUNKS)
#define STAGE_CHANNELS (STAGE_CHUNKS * CHUNK_CHANNELS)
#define PATCH_SLOTS (STAGE_CHUNKS * PLANE_SLOTS)

// An item fetches FETCH_CHUNKS chunks of each of FETCH_RUNS runs. The rest of a run's chunks go to
// SHARERS - 1 other items: its neighbours in NHWC, far ones in NCHW.
#define ROW_RUNS ((LEAD + PATCH_COLUMNS + RUN - 1) / RUN)
#define PATCH_RUNS (PATCH_ROWS * ROW_RUNS)
#define FETCH_CHUNKS (STAGE_CHUNKS / SHARERS)
#define FETCH_ITEMS (ITEMS / SHARERS)
#define FETCH_RUNS ((PATCH_RUNS + FETCH_ITEMS - 1) / FETCH_ITEMS)
// Neighbouring items' pairs start two slots apart, unless a stride parts them. So that they miss
// each other's banks, half of the items store their second pixel first.
#define SWAPPED (RUN == 2 && STEP_X == 1 && get_local_id(0) & 4)

// Values stay as they were loaded until they are staged, so that nothing waits for them sooner.
#define BITS_FLOAT32 uint
#define BITS_FLOAT16 ushort
typedef PASTE(BITS_, SRC_TYPE) Bits;
#define VECTOR_VALUES (16 / (int)sizeof(Bits))
#define RUN_WORDS ((RUN * (int)sizeof(Bits) + 3) / 4)
typedef struct {
  uint words[CHUNK_CHANNELS * RUN_WORDS];
} Chunk;

typedef struct {
  int at;          // in src, or -1 for padding
  int slots[RUN];  // in a plane of the patch, in the order of storing; -1 outside the patch
} Source;

INLINE int slot_of(uint row, uint column) {
  return row * ROW_SLOTS + column % STEP_X * PHASE_SLOTS + column / STEP_X;
}

INLINE int tap_slot(int tap) { return slot_of(tap / KERNEL_X * GAP_Y, tap % KERNEL_X * GAP_X); }

// Where a tile row starts when all images' padded rows are stacked.
INLINE uint stacked_row(uint row, uint image_rows) {
  return row * STEP_Y + row / image_rows * HALO_ROWS;
}

INLINE Source source_of(uint run, int first_row, int first_column, int image_rows, int group,
                        Sizes size) {
  const uint row = run / ROW_RUNS;
  const int first = run % ROW_RUNS * RUN - LEAD;
  uint image = stacked_row(first_row, image_rows) + row;
  int y = take(&image, image_rows * STEP_Y + HALO_ROWS) * SKIP_Y * ROW_PHASES - size.top;
  y += take(&image, ROW_PHASES);
  int x = (first_column * STEP_X + first) * SKIP_X - size.left;
  y = padded_index(y, size.height, size.padding_mode);
  x = padded_index(x, size.width, size.padding_mode);
  Source source;
  UNROLL for (int i = 0; i < RUN; ++i) {
    const uint column = first + (i ^ SWAPPED);
    const bool inside = run < PATCH_RUNS && (RUN == 1 || column < PATCH_COLUMNS);
    source.slots[i] = inside ? slot_of(row, column) : -1;
  }
  source.at = -1;
  if ((y | x) >= 0 && run < PATCH_RUNS && image < size.images)
    source.at = src_at(image, group * size.inputs, y * size.width + x, size.groups * size.inputs,
                       size.height * size.width);
  return source;
}

INLINE bool whole_chunks(Sizes size) {
  return SRC_LAYOUT == NHWC && size.inputs % CHUNK_CHANNELS == 0;
}

// `count` neighbours in memory, aligned to their size, or else zeros.
INLINE void load_values(uint* words, global const Bits* restrict from, int count, bool real) {
  const int bytes = count * sizeof(Bits);
  uint4 loaded = 0;
  if (real) {
    if (bytes == 16) loaded = *(global const uint4*)from;
    else if (bytes == 8) loaded.lo = *(global const uint2*)from;
    else if (bytes == 4) loaded.x = *(global const uint*)from;
    else loaded.x = *from;
  }
  words[0] = loaded.x;
  if (bytes >= 8) words[1] = loaded.y;
  if (bytes == 16) words[2] = loaded.z, words[3] = loaded.w;
}

#define ALL_PARTS -1

INLINE void fetch(Chunk chunks[FETCH_RUNS][FETCH_CHUNKS], global const Bits* restrict src,
                  const Source* sources, int first_channel, int part, bool wanted, Sizes size) {
  const int step = SRC_LAYOUT == NHWC ? 1 : size.height * size.width;
  const bool whole = size.inputs % STAGE_CHANNELS == 0;
  UNROLL for (int p = 0; p < FETCH_RUNS; ++p) {
    global const Bits* from = src + (sources[p].at + first_channel * step);
    UNROLL for (int k = 0; k < FETCH_CHUNKS; ++k) {
      const int own_part = (p * FETCH_CHUNKS + k) * FETCH_STEPS / (FETCH_RUNS * FETCH_CHUNKS);
      if (part != ALL_PARTS && part != own_part) continue;
      UNROLL for (int c = 0; c < CHUNK_CHANNELS; ++c) {
        const int channel = k * SHARERS * CHUNK_CHANNELS + c;
        const bool real =
            wanted & sources[p].at >= 0 & (whole || first_channel + channel < size.inputs);
        uint* words = chunks[p][k].words + c * RUN_WORDS;
        if (!whole_chunks(size)) load_values(words, from + channel * step, RUN, real);
        else if (c % VECTOR_VALUES == 0) load_values(words, from + channel, VECTOR_VALUES, real);
      }
    }
  }
}

// Word i of the chunk, for one pixel of the run.
INLINE uint operand_word(const uint* words, int pixel, int i, Sizes size) {
  if (!HALF) return to_tf32(as_float(words[i * RUN + pixel]));
  if (sizeof(Bits) == 2 && whole_chunks(size)) return words[i];
  const int at = 2 * i * RUN_WORDS + pixel * sizeof(Bits) / 4;
  const uint low = words[at], high = words[at + RUN_WORDS];
  if (sizeof(Bits) == 4) return to_halves(as_float(low), as_float(high));
  return pair_halves(low, high, pixel % 2);
}

INLINE void stage_run(local uint4* plane, const uint* words, const int* slots, bool all_inside,
                      Sizes size) {
  uint4 pixels[RUN];
  UNROLL for (int i = 0; i < RUN; ++i)
    pixels[i] = (uint4)(operand_word(words, i, 0, size), operand_word(words, i, 1, size),
                        operand_word(words, i, 2, size), operand_word(words, i, 3, size));
  UNROLL for (int i = 0; i < RUN; ++i)
    if (all_inside || slots[i] >= 0) plane[slots[i]] = SWAPPED ? pixels[RUN - 1 - i] : pixels[i];
}

INLINE void stage(local uint4* planes, Chunk chunks[FETCH_RUNS][FETCH_CHUNKS],
                  const Source* sources, Sizes size) {
  const bool flush = ROW_RUNS * RUN == PATCH_COLUMNS;
  UNROLL for (int p = 0; p < FETCH_RUNS; ++p) {
    UNROLL for (int k = 0; k < FETCH_CHUNKS; ++k)
      stage_run(planes + k * SHARERS * PLANE_SLOTS, chunks[p][k].words, sources[p].slots,
                flush && (p + 1) * FETCH_ITEMS <= PATCH_RUNS, size);
  }
}

// Lanes 16 to 31 point at a step's second chunk. An odd last tap has none, and gets zeros.
INLINE uint4 load_pixels(local const uint4* row, int step, bool second) {
  if (CHUNKS > 1)
    return load_matrices(row + second * PLANE_SLOTS,
                         step / TAPS * 2 * PLANE_SLOTS + tap_slot(step % TAPS));
  const int next = tap_slot(min(2 * step + 1, TAPS - 1)) - tap_slot(2 * step);
  const uint4 pixels = load_matrices(row + second * next, tap_slot(2 * step));
  return 2 * step + 1 < TAPS ? pixels : (uint4)(pixels.lo, 0, 0);
}

typedef float Sums[WARP_ROWS][WARP_BLOCKS][8];
#define EACH_BLOCK(b) UNROLL for (int b = 0; b < WARP_BLOCKS; ++b)
#define EACH_ROW(r) UNROLL for (int r = 0; r < WARP_ROWS; ++r)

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

// Where in dst a pixel of the tile goes, or -1.
INLINE int destination_of(uint pixel, int channel, int first_row, int first_column, int image_rows,
                          Sizes size) {
  const int x = first_column + take(&pixel, TILE_COLUMNS);
  uint image = first_row + pixel;
  int y = take(&image, image_rows) * ROW_PHASES;
  y += take(&image, ROW_PHASES);
  if (pixel >= TILE_ROWS || x >= size.out_width || y >= size.out_height || image >= size.images)
    return -1;
  return dst_at(image, channel, y * size.out_width + x, size.groups * size.outputs,
                size.out_height * size.out_width);
}

// Packing gave lane 4g + t the four channels from 4t, of the pixels g and g + 8.
INLINE float4 channels_of(Sums sums, int eighth, int block) {
  const float* sum = sums[eighth / 2][block] + eighth % 2 * 2;
  return (float4)(sum[0], sum[1], sum[4], sum[5]);
}

// Where a channel's 32 pixels lie while they change lanes. The gaps spread the banks.
INLINE int turn_row(int channel) { return channel * 32 + channel / 4 * 8; }

// Four channels of one NHWC pixel; `left` of them exist.
INLINE void store_channels(float4 sum, global dst_t* restrict dst, int at, int left, Sizes size,
                           EPILOGUE_PARAMETERS) {
  if (size.outputs % 4 == 0) {
    if (left > 0) put4(sum, dst, at, EPILOGUE);
    return;
  }
  if (left > 0) put(sum.x, dst, at, EPILOGUE);
  if (left > 1) put(sum.y, dst, at + 1, EPILOGUE);
  if (left > 2) put(sum.z, dst, at + 2, EPILOGUE);
  if (left > 3) put(sum.w, dst, at + 3, EPILOGUE);
}

kernel GROUP_OF(ITEMS) void tensor_core(global const Bits* restrict src,
                                        global const uint4* restrict weight,
                                        global dst_t* restrict dst,
                                        SIZE_PARAMETERS OUTPUT_PARAMETERS) {
  local uint4 shared[LOCAL_BYTES / sizeof(uint4)];
  const Sizes size = {SIZES};
  const int image_rows = ceil_div(size.out_height, ROW_PHASES * ROW_BLOCK) * ROW_BLOCK;
  const uint item = get_local_id(0), lane = item % 32;
  const int blocks = ceil_div(size.outputs, 16);
  uint tile = get_group_id(0), warp = item / 32;
  int first_block = take(&tile, ceil_div(blocks, WARP_BLOCKS * CHANNEL_WARPS)) * CHANNEL_WARPS;
  first_block = (first_block + take(&warp, CHANNEL_WARPS)) * WARP_BLOCKS;
  const int first_pixel = take(&warp, PIXEL_WARPS) * WARP_ROWS * 16, slice = take(&warp, SLICES);
  const int first_column = take(&tile, ceil_div(size.out_width, TILE_COLUMNS)) * TILE_COLUMNS;
  const int stacked_rows = size.images * ROW_PHASES * image_rows;
  const int first_row = take(&tile, ceil_div(stacked_rows, TILE_ROWS)) * TILE_ROWS;
  const int group = take(&tile, size.groups);

  const int sharer = SRC_LAYOUT == NHWC ? item % SHARERS : item / FETCH_ITEMS % SHARERS;
  const int fetcher = SRC_LAYOUT == NHWC ? item / SHARERS : item % FETCH_ITEMS;
  Source sources[FETCH_RUNS];
  UNROLL for (int p = 0; p < FETCH_RUNS; ++p)
    sources[p] =
        source_of(fetcher + p * FETCH_ITEMS, first_row, first_column, image_rows, group, size);
  Chunk chunks[FETCH_RUNS][FETCH_CHUNKS];
  fetch(chunks, src, sources, sharer * CHUNK_CHANNELS, ALL_PARTS, true, size);

  global const uint4* filters[WARP_BLOCKS];
  uint4 ring[AHEAD][WARP_BLOCKS];
  EACH_BLOCK(b) {
    const int block = group * blocks + min(first_block + b, blocks - 1);
    filters[b] = weight + ((block * STAGES * SLICES + slice) * STEPS * 32 + lane);
    UNROLL for (int step = 0; step < AHEAD; ++step) ring[step][b] = filters[b][step * 32];
  }
  int slots[WARP_ROWS];
  Sums sums;
  EACH_ROW(r) {
    uint row = min(first_pixel + r * 16 + (int)lane % 16, TILE_ROWS * TILE_COLUMNS - 1);
    const int column = take(&row, TILE_COLUMNS);
    row = stacked_row(first_row + row, image_rows) - stacked_row(first_row, image_rows);
    slots[r] = slice * CHUNKS * PLANE_SLOTS + row * ROW_SLOTS + column;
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

  float4 scales[WARP_BLOCKS], offsets[WARP_BLOCKS];
  EACH_BLOCK(b) {
    const int at = (group * blocks + min(first_block + b, blocks - 1)) * 32 + lane % 4 * 4;
    offsets[b] = LOAD4(FLOAT32, bias, at), scales[b] = LOAD4(FLOAT32, bias, at + 16);
  }
  const bool whole = size.outputs % (16 * WARP_BLOCKS * CHANNEL_WARPS) == 0;
  const int channel = group * size.outputs + first_block * 16;
  // If no channel is missing, a constant that passes every test below.
  const int channels_left = whole ? 16 * WARP_BLOCKS + 12 : size.outputs - first_block * 16;
#if DST_LAYOUT == NHWC
  UNROLL for (int i = 0; i < 2 * WARP_ROWS; ++i) {
    const int first = lane % 4 * 4, pixel = first_pixel + i * 8 + lane / 4;
    const int at =
        destination_of(pixel, channel + first, first_row, first_column, image_rows, size);
    if (slice != i / 4 % SLICES || at < 0) continue;
    EACH_BLOCK(b) store_channels(channels_of(sums, i, b) * scales[b] + offsets[b], dst, at + b * 16,
                                 channels_left - first - b * 16, size, EPILOGUE);
  }
#else
  // Results change lanes through local memory, so that a store covers 32 neighbouring pixels.
  barrier(CLK_LOCAL_MEM_FENCE);
  local float* turn = (local float*)(shared + item / 32 * TURN_SLOTS);
  const int own_pixel = lane * STORE_WIDTH % 32, own_channel = lane * STORE_WIDTH / 32;
  UNROLL for (int first = 0; first < 2 * WARP_ROWS; first += 4) {
    if (slice != first / 4 % SLICES) continue;
    int at = destination_of(first_pixel + first * 8 + own_pixel, channel + own_channel, first_row,
                            first_column, image_rows, size);
    if (first * 8 + own_pixel >= 16 * WARP_ROWS) at = -1;
    EACH_BLOCK(b) {
      WARP_BARRIER();
      UNROLL for (int i = 0; i < 4; ++i) {
        if (first + i >= 2 * WARP_ROWS) continue;
        const float4 sum = channels_of(sums, first + i, b) * scales[b] + offsets[b];
        local float* to = turn + turn_row(lane % 4 * 4) + i * 8 + lane / 4;
        to[0] = sum.x, to[32] = sum.y, to[64] = sum.z, to[96] = sum.w;
      }
      WARP_BARRIER();
      if (at < 0) continue;
      UNROLL for (int c = 0; c < 16; c += STORE_WIDTH) {
        if (b * 16 + c + own_channel >= channels_left) continue;
        local const float* from = turn + turn_row(c) + lane * STORE_WIDTH;
        const int to = at + (b * 16 + c) * size.out_height * size.out_width;
        if (STORE_WIDTH == 4) put4(*(local const float4*)from, dst, to, EPILOGUE);
        else put(*from, dst, to, EPILOGUE);
      }
    }
  }
#endif
}
