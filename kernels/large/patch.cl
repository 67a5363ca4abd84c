// The input patch under a tile of outputs, for the tensor cores.
//
// A tile is TILE_PIXELS of a strip that is TILE_COLUMNS wide, whose rows run on from one image into
// the next. A stage rounds a few channels of the patch into local memory, and every tap then reads
// it at its own offset. A layer dilated down the rows takes each image as ROW_PHASES interleaved
// ones, undilated.
// A step is two chunks deep (see warp.cl): two chunks at one tap, or with CHUNKS 1 two taps.
//
// options  FETCHERS: how many work items fetch; SHARERS: how many of them share a pixel
//          SLICES: sets of warps that share out a stage's channels; CHUNKS: a slice's share
//          CHUNK_CHANNELS; KERNEL_Y, KERNEL_X; WARP_ROWS: a warp's blocks of 16 pixels
//          FETCH_STEPS: over how many steps a patch's loads are spread
//          RUN: how many pixels of an NCHW row one load takes, 1 or 2
//          LEAD: how many columns a row starts early, to be aligned
//          the patch's geometry, from patch.py
#include "common/sizes.cl"
#include "common/tensors.cl"
#include "large/warp.cl"

#define TAPS (KERNEL_Y * KERNEL_X)
#define STAGE_CHUNKS (SLICES * CHUNKS)
#define STAGE_CHANNELS (STAGE_CHUNKS * CHUNK_CHANNELS)
#define PATCH_SLOTS (STAGE_CHUNKS * PLANE_SLOTS)

// An item fetches FETCH_CHUNKS chunks of each of FETCH_RUNS runs. The rest of a run's chunks go to
// SHARERS - 1 other items: its neighbours in NHWC, far ones in NCHW.
#define ROW_RUNS ((LEAD + PATCH_COLUMNS + RUN - 1) / RUN)
#define PATCH_RUNS (PATCH_ROWS * ROW_RUNS)
#define FETCH_CHUNKS (STAGE_CHUNKS / SHARERS)
#define FETCH_ITEMS (FETCHERS / SHARERS)
#define FETCH_RUNS ((PATCH_RUNS + FETCH_ITEMS - 1) / FETCH_ITEMS)
// Neighbouring items' pairs start two slots apart, unless a stride parts them. So that they miss
// each other's banks, half of the items store their second pixel first.
#define SWAPPED (RUN == 2 && STEP_X == 1 && get_local_id(0) & 4)

// Values stay as they were loaded until they are staged, so that nothing waits for them sooner.
#define BITS_FLOAT32 uint
#define BITS_FLOAT16 ushort
#define BITS_UINT8 uchar
typedef PASTE(BITS_, SRC_TYPE) Bits;
#define VECTOR_VALUES (16 / (int)sizeof(Bits))
#define RUN_VALUES (RUN == 1 ? 1 : RUN * SKIP_X)  // with those that a stride passes over
#define RUN_WORDS ((RUN_VALUES * (int)sizeof(Bits) + 3) / 4)
typedef struct {
  uint words[CHUNK_CHANNELS * RUN_WORDS];
} Chunk;

// Where a work group's outputs begin.
typedef struct {
  int channel_tile, column, row, group;
  int skipped;     // pixels of its first row that are the last tile's
  int image_rows;  // of outputs in one image, with those that only pad it to whole tiles
} Tile;

typedef struct {
  int at;          // in src, or -1 for padding
  int slots[RUN];  // in a plane of the patch, in the order of storing; -1 outside the patch
  uint padding;    // a word of it
} Source;

INLINE int slot_of(uint row, uint column) {
  return row * ROW_SLOTS + column % STEP_X * PHASE_SLOTS + column / STEP_X;
}

INLINE int tap_slot(int tap) { return slot_of(tap / KERNEL_X * GAP_Y, tap % KERNEL_X * GAP_X); }

// Where a tile row starts when all images' padded rows are stacked.
INLINE uint stacked_row(uint row, uint image_rows) {
  return row * STEP_Y + row / image_rows * HALO_ROWS;
}

INLINE Tile tile_at(uint index, int channel_tiles, Sizes size) {
  Tile tile;
  tile.image_rows = ceil_div(size.out_height, ROW_PHASES * ROW_BLOCK) * ROW_BLOCK;
  tile.channel_tile = take(&index, channel_tiles);
  tile.column = take(&index, ceil_div(size.out_width, TILE_COLUMNS)) * TILE_COLUMNS;
  const int stacked_rows = size.images * ROW_PHASES * tile.image_rows;
  // Counted in rows where it can be, since a narrow image's strip can have over 2^31 pixels.
  const int unit = TILE_PIXELS % TILE_COLUMNS ? 1 : TILE_COLUMNS;
  const int length = TILE_PIXELS / unit, in_row = TILE_COLUMNS / unit;
  uint first = take(&index, ceil_div(stacked_rows * in_row, length)) * length;
  tile.skipped = take(&first, in_row), tile.row = first;
  tile.group = take(&index, size.groups);
  return tile;
}

// The slot under the first tap of one of the tile's pixels.
INLINE int pixel_slot(int pixel, Tile tile) {
  uint row = tile.skipped + min(pixel, TILE_PIXELS - 1);
  const int column = take(&row, TILE_COLUMNS);
  row = stacked_row(tile.row + row, tile.image_rows) - stacked_row(tile.row, tile.image_rows);
  return row * ROW_SLOTS + column;
}

INLINE Source source_of(uint run, Tile tile, Sizes size) {
  const uint row = run / ROW_RUNS;
  const int first = run % ROW_RUNS * RUN - LEAD;
  uint image = stacked_row(tile.row, tile.image_rows) + row;
  int y = take(&image, tile.image_rows * STEP_Y + HALO_ROWS) * SKIP_Y * ROW_PHASES - size.top;
  y += take(&image, ROW_PHASES);
  int x = (tile.column * STEP_X + first) * SKIP_X - size.left;
  y = padded_index(y, size.height, size.padding_mode);
  x = padded_index(x, size.width, size.padding_mode);
  Source source;
  UNROLL for (int i = 0; i < RUN; ++i) {
    const uint column = first + (i ^ SWAPPED);
    const bool inside = run < PATCH_RUNS && (RUN == 1 || column < PATCH_COLUMNS);
    source.slots[i] = inside ? slot_of(row, column) : -1;
  }
  source.at = -1, source.padding = 0;
  if ((y | x) >= 0 && run < PATCH_RUNS && image < size.images)
    source.at = src_at(image, tile.group * size.inputs, y * size.width + x, all_inputs(size),
                       in_plane(size));
  return source;
}

// Gives the first of the stage's chunks that this fetcher loads.
INLINE int find_sources(Source sources[FETCH_RUNS], uint fetcher, Tile tile, Sizes size) {
  const int first = SRC_LAYOUT == NHWC ? fetcher / SHARERS : fetcher % FETCH_ITEMS;
  UNROLL for (int p = 0; p < FETCH_RUNS; ++p)
    sources[p] = source_of(first + p * FETCH_ITEMS, tile, size);
  return SRC_LAYOUT == NHWC ? fetcher % SHARERS : fetcher / FETCH_ITEMS % SHARERS;
}

INLINE bool whole_chunks(Sizes size) {
  return SRC_LAYOUT == NHWC && size.inputs % CHUNK_CHANNELS == 0;
}

// `count` neighbours in memory, aligned to their size, or else padding.
INLINE void load_values(uint* words, global const Bits* restrict from, int count, bool real,
                        uint padding) {
  const int bytes = count * sizeof(Bits);
  uint4 loaded = padding;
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
        const int count = whole_chunks(size) ? VECTOR_VALUES : RUN_VALUES;
        if (!whole_chunks(size) || c % VECTOR_VALUES == 0)
          load_values(words, from + channel * step, count, real, sources[p].padding);
      }
    }
  }
}

// Word i of the chunk, for one pixel of the run.
INLINE uint operand_word(const uint* words, int pixel, int i, Sizes size) {
  if (sizeof(Bits) == 1) return words[i];
  if (!HALF) return to_tf32(as_float(words[i * RUN + pixel]));
  if (sizeof(Bits) == 2 && whole_chunks(size)) return words[i];
  const int value = pixel * SKIP_X, at = 2 * i * RUN_WORDS + value * sizeof(Bits) / 4;
  const uint low = words[at], high = words[at + RUN_WORDS];
  if (sizeof(Bits) == 4) return to_halves(as_float(low), as_float(high));
  return chosen_bytes(low, high, value % 2 ? 0x7632 : 0x5410);
}

INLINE void stage_run(local uint4* plane, const uint* words, const int* slots, bool all_inside,
                      Sizes size) {
  const int4 swapped = SWAPPED ? -1 : 0;
  uint4 pixels[RUN];
  UNROLL for (int i = 0; i < RUN; ++i)
    pixels[i] = (uint4)(operand_word(words, i, 0, size), operand_word(words, i, 1, size),
                        operand_word(words, i, 2, size), operand_word(words, i, 3, size));
  UNROLL for (int i = 0; i < RUN; ++i)
    if (all_inside || slots[i] >= 0)
      plane[slots[i]] = select(pixels[i], pixels[RUN - 1 - i], swapped);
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
