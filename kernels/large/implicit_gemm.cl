// Convolution as a product of weights and gathered pixels, tiled through local memory.
//
// The sum runs over units of DEPTH input channels at one tap. It is cut into equal parts, first
// among SPLITS work groups and then among each group's SLICES, and added in a fixed order.
// While a slice multiplies one unit, the next is on its way to the other half of its local memory.
//
// src, dst  NCHW; with PARTIAL, dst is [split][NCHW] and gets neither bias nor activation
// weight    [group][tap][input, padded to INPUT_BLOCK][output, padded to 4]
// grid      work groups by (channel tile, pixel tile, group, split); pixels run on across images
// options   TILE_CHANNELS, TILE_PIXELS: a slice's tile; ITEM_CHANNELS, ITEM_PIXELS: an item's
//           DEPTH: 4, 8 or 16; SPLITS; SLICES; LOCAL_BYTES
//           LOAD_WIDTH: 4 if pixels can be read four at a time, else 1; STORE_WIDTH: likewise
//           BLOCK_UNITS: if not 0, sums restart after so many units, which bounds their error
#include "common/sizes.cl"
#include "large/output.cl"

#define ITEMS_ACROSS (TILE_PIXELS / ITEM_PIXELS)
#define ITEMS_DOWN (TILE_CHANNELS / ITEM_CHANNELS)
#define ITEMS (ITEMS_ACROSS * ITEMS_DOWN)
#define VECTORS (ITEM_PIXELS / 4)

// A unit in local memory, in float4: [DEPTH][TILE_PIXELS], then [DEPTH][TILE_CHANNELS].
#define PIXEL_VECTORS (DEPTH * TILE_PIXELS / 4)
#define WEIGHT_VECTORS (DEPTH * TILE_CHANNELS / 4)
#define UNIT_VECTORS (PIXEL_VECTORS + WEIGHT_VECTORS)

// An item fetches FETCH_COLUMNS places of the tile, in each of FETCH_ROWS channels.
#define FETCH_ACROSS SMALLER(ITEMS, TILE_PIXELS / LOAD_WIDTH)
#define FETCH_DOWN (ITEMS / FETCH_ACROSS)
#define FETCH_COLUMNS (TILE_PIXELS / LOAD_WIDTH / FETCH_ACROSS)
#define FETCH_ROWS ((DEPTH + FETCH_DOWN - 1) / FETCH_DOWN)
#define FETCH_WEIGHTS ((WEIGHT_VECTORS + ITEMS - 1) / ITEMS)

#if LOAD_WIDTH == 4
typedef float4 Fetched;
#define FETCH LOAD4
#else
typedef float Fetched;
#define FETCH LOAD
#endif

typedef struct {
  int channel, y, x;
} Unit;

typedef struct {
  int at, y, x;  // the group's first channel in the image, and the window's corner
} Window;

typedef struct {
  Fetched pixels[FETCH_COLUMNS][FETCH_ROWS];
  float4 weights[FETCH_WEIGHTS];
} Staged;

INLINE void advance(Unit* unit, Sizes size) {
  if (++unit->x < size.kernel_x && size.kernel_x > 1) return;
  unit->x = 0;
  if (++unit->y < size.kernel_y && size.kernel_y > 1) return;
  unit->y = 0;
  unit->channel += DEPTH;
}

// A ragged tile rereads its last pixel.
INLINE Window window_of(int pixel, int group, Sizes size) {
  uint rest = min(pixel, size.images * size.out_height * size.out_width - LOAD_WIDTH);
  const int x = take(&rest, size.out_width), y = take(&rest, size.out_height);
  const Window window = {(rest * size.groups + group) * size.inputs * size.height * size.width,
                         y * size.stride_y - size.top, x * size.stride_x - size.left};
  return window;
}

INLINE void fetch_pixels(Staged* staged, global const src_t* restrict src, const Window* windows,
                         Unit unit, uint item, Sizes size) {
  const int plane = size.height * size.width, first = item / FETCH_ACROSS;
  UNROLL for (int j = 0; j < FETCH_COLUMNS; ++j) {
    int y = windows[j].y + unit.y * size.dilation_y, x = windows[j].x + unit.x * size.dilation_x;
    if (size.padding_mode != ZEROS) {
      y = padded_index(y, size.height, size.padding_mode);
      x = padded_index(x, size.width, size.padding_mode);
    }
    const bool inside = LOAD_WIDTH == 4 || ((uint)y < size.height & (uint)x < size.width);
    const int channel = unit.channel + first;
    global const src_t* from = src + (windows[j].at + channel * plane + y * size.width + x);
    UNROLL for (int i = 0; i < FETCH_ROWS; ++i) {
      const int row = size.inputs % DEPTH || FETCH_DOWN > DEPTH ? first + i * FETCH_DOWN : 0;
      Fetched value = 0.0f;
      if (inside & (unit.channel + row < size.inputs))
        value = FETCH(SRC_TYPE, from, i * FETCH_DOWN * plane);
      staged->pixels[j][i] = value;
    }
  }
}

// Past the last unit or channel it rereads the last: those products are zero or never stored.
INLINE void fetch_weights(Staged* staged, global const float4* restrict weight, int first_vector,
                          Unit unit, uint item, Sizes size) {
  const int rows = round_up(size.inputs, INPUT_BLOCK), vectors = ceil_div(size.outputs, 4);
  weight += ((unit.y * size.kernel_x + unit.x) * rows + min(unit.channel, rows - DEPTH)) * vectors;
  UNROLL for (int i = 0; i < FETCH_WEIGHTS; ++i) {
    const uint index = (item + i * ITEMS) % WEIGHT_VECTORS;
    const int column = min(first_vector + (int)(index % (TILE_CHANNELS / 4)), vectors - 1);
    staged->weights[i] = weight[index / (TILE_CHANNELS / 4) * vectors + column];
  }
}

// Without wide stores an item's four pixels lie eight apart, so that neighbours store together.
INLINE uint place_of(uint pixel) {
  return STORE_WIDTH == 4 ? pixel : pixel / 32 * 32 + pixel % 8 * 4 + pixel % 32 / 8;
}

INLINE void stage(local float4* unit, const Staged* staged, uint item) {
  UNROLL for (int j = 0; j < FETCH_COLUMNS; ++j) {
    const uint place = place_of(item % FETCH_ACROSS + j * FETCH_ACROSS);
    UNROLL for (int i = 0; i < FETCH_ROWS; ++i) {
      const uint row = item / FETCH_ACROSS + i * FETCH_DOWN;
      if (FETCH_DOWN <= DEPTH || row < DEPTH)
        ((local Fetched*)unit)[row * (TILE_PIXELS / LOAD_WIDTH) + place] = staged->pixels[j][i];
    }
  }
  UNROLL for (int i = 0; i < FETCH_WEIGHTS; ++i) {
    if (WEIGHT_VECTORS % ITEMS == 0 || item + i * ITEMS < WEIGHT_VECTORS)
      unit[PIXEL_VECTORS + item + i * ITEMS] = staged->weights[i];
  }
}

INLINE void multiply(float4 sums[ITEM_CHANNELS][VECTORS], local const float4* unit, int across,
                     int down) {
  UNROLL for (int k = 0; k < DEPTH; ++k) {
    float4 x[VECTORS];
    UNROLL for (int v = 0; v < VECTORS; ++v)
      x[v] = unit[k * TILE_PIXELS / 4 + v * ITEMS_ACROSS + across];
    UNROLL for (int c = 0; c < ITEM_CHANNELS; c += 4) {
      const float4 w = unit[PIXEL_VECTORS + k * TILE_CHANNELS / 4 + c / 4 * ITEMS_DOWN + down];
      UNROLL for (int v = 0; v < VECTORS; ++v) {
        sums[c][v] += w.x * x[v];
        sums[c + 1][v] += w.y * x[v];
        sums[c + 2][v] += w.z * x[v];
        sums[c + 3][v] += w.w * x[v];
      }
    }
  }
}

#define EACH_SUM(c, v) \
  UNROLL for (int c = 0; c < ITEM_CHANNELS; ++c) UNROLL for (int v = 0; v < VECTORS; ++v)

INLINE bool owns(int slice, int c, int v) { return (v * ITEM_CHANNELS + c) % SLICES == slice; }

// Leaves each sum's total with the slice that owns it.
INLINE void join_slices(float4 sums[ITEM_CHANNELS][VECTORS], local float4* shared, int slice,
                        int item) {
  EACH_SUM(first, v) {
    if (first % 4) continue;
    UNROLL for (int c = 0; c < 4; ++c)
      shared[(c * SLICES + slice) * ITEMS + item] = sums[first + c][v];
    barrier(CLK_LOCAL_MEM_FENCE);
    UNROLL for (int c = 0; c < 4; ++c) {
      if (!owns(slice, first + c, v)) continue;
      float4 total = 0.0f;
      UNROLL for (int s = 0; s < SLICES; ++s) total += shared[(c * SLICES + s) * ITEMS + item];
      sums[first + c][v] = total;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
  }
}

INLINE void store_sum(float4 sum, global dst_t* restrict dst, int at, int part, int channel,
                      EPILOGUE_PARAMETERS) {
  if (!PARTIAL) sum += bias[channel];
  const float one = part == 0 ? sum.x : part == 1 ? sum.y : part == 2 ? sum.z : sum.w;
  if (PARTIAL && STORE_WIDTH == 4) STORE4(DST_TYPE, sum, dst, at);
  else if (PARTIAL) STORE(DST_TYPE, one, dst, at);
  else if (STORE_WIDTH == 4) put4(sum, dst, at, EPILOGUE);
  else put(one, dst, at, EPILOGUE);
}

kernel GROUP_OF(ITEMS * SLICES) void implicit_gemm(
    global const src_t* restrict src, global const float4* restrict weight,
    global dst_t* restrict dst, SIZE_PARAMETERS OUTPUT_PARAMETERS) {
  local float4 shared[LOCAL_BYTES / sizeof(float4)];
  const Sizes size = {SIZES};
  const int plane = size.out_height * size.out_width, pixels = size.images * plane;
  uint rest = get_group_id(0);
  const int first_channel = take(&rest, ceil_div(size.outputs, TILE_CHANNELS)) * TILE_CHANNELS;
  const int first_pixel = take(&rest, ceil_div(pixels, TILE_PIXELS)) * TILE_PIXELS;
  const int group = take(&rest, size.groups), split = PARTIAL ? rest : 0;
  const uint item = (uint)get_local_id(0) % ITEMS;
  const int slice = SLICES > 1 ? (uint)get_local_id(0) / ITEMS : 0;
  // Thirty-two neighbours cover 8 x 4 items, so that each of their local reads is one request.
  const int across = item % 8 + item / 32 % (ITEMS_ACROSS / 8) * 8;
  const int down = item / 8 % 4 + item / 32 / (ITEMS_ACROSS / 8) * 4;

  const int taps = size.kernel_y * size.kernel_x;
  const int units = ceil_div(ceil_div(size.inputs, DEPTH) * taps, SPLITS * SLICES);
  rest = (split * SLICES + slice) * units;
  Unit unit;
  unit.x = take(&rest, size.kernel_x);
  unit.y = take(&rest, size.kernel_y);
  unit.channel = rest * DEPTH;
  weight += group * taps * round_up(size.inputs, INPUT_BLOCK) * ceil_div(size.outputs, 4);
  Window windows[FETCH_COLUMNS];
  UNROLL for (int j = 0; j < FETCH_COLUMNS; ++j) {
    const int column = item % FETCH_ACROSS + j * FETCH_ACROSS;
    windows[j] = window_of(first_pixel + column * LOAD_WIDTH, group, size);
  }

  float4 sums[ITEM_CHANNELS][VECTORS], blocks[ITEM_CHANNELS][VECTORS];
  EACH_SUM(c, v) sums[c][v] = blocks[c][v] = 0.0f;
  Staged staged;
  fetch_pixels(&staged, src, windows, unit, item, size);
  fetch_weights(&staged, weight, first_channel / 4, unit, item, size);
  _Pragma("unroll 1") for (int u = 0; u < units; ++u) {
    local float4* buffer = shared + (2 * slice + (u & 1)) * UNIT_VECTORS;
    stage(buffer, &staged, item);
    barrier(CLK_LOCAL_MEM_FENCE);
    if (u + 1 < units) {
      advance(&unit, size);
      fetch_pixels(&staged, src, windows, unit, item, size);
      fetch_weights(&staged, weight, first_channel / 4, unit, item, size);
    }
    multiply(sums, buffer, across, down);
    if (BLOCK_UNITS && (u + 1) % LARGER(BLOCK_UNITS, 1) == 0) {
      EACH_SUM(c, v) blocks[c][v] += sums[c][v], sums[c][v] = 0.0f;
    }
  }
  if (BLOCK_UNITS) EACH_SUM(c, v) sums[c][v] += blocks[c][v];
  if (SLICES > 1) {
    barrier(CLK_LOCAL_MEM_FENCE);
    join_slices(sums, shared, slice, item);
  }

  UNROLL for (int v = 0; v < VECTORS; ++v) {
    UNROLL for (int part = 0; part < 4 / STORE_WIDTH; ++part) {
      const int place = (v * ITEMS_ACROSS + across) * 4;
      rest = first_pixel + (STORE_WIDTH == 4 ? place : place / 32 * 32 + across % 8 + 8 * part);
      if (rest >= pixels) continue;
      const int pixel = take(&rest, plane), image = split * size.images + rest;
      const int at = (image * size.groups + group) * size.outputs * plane + pixel;
      UNROLL for (int c = 0; c < ITEM_CHANNELS; ++c) {
        const int channel = first_channel + (c / 4 * ITEMS_DOWN + down) * 4 + c % 4;
        if (owns(slice, c, v) && (size.outputs % TILE_CHANNELS == 0 || channel < size.outputs))
          store_sum(sums[c][v], dst, at + channel * plane, part, group * size.outputs + channel,
                    EPILOGUE);
      }
    }
  }
}
