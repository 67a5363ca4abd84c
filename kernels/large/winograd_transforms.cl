// Winograd's transforms around a batched GEMM, on NCHW images. A work item takes one tile of one
// channel. A dilated layer's tiles interleave, so that neighbouring items touch adjacent pixels.
//
// transformed  float [tile row][tile column][channel][tile, padded to 4]
// grid         (channels * padded tiles), which may overshoot
// options      OUT_Y, OUT_X: a tile's outputs; IN_Y, IN_X: its inputs
//              SOURCE_Y, SOURCE_X, DESTINATION_Y, DESTINATION_X: the matrices, row by row
//              ITEMS: the work-group size; INPUT_TYPE: the same as SRC_TYPE
#include "common/window_sum.cl"
#include "large/output.cl"

typedef struct {
  int channel, image, y, x;  // the image is past the last for a tile that only pads
  int stride;                // between a tile's transformed values
} Tile;

INLINE Tile tile_of(uint index, int channels, Sizes size) {
  const int down = ceil_div(size.out_height, OUT_Y * size.dilation_y);
  const int across = ceil_div(size.out_width, OUT_X * size.dilation_x);
  const int phases = size.dilation_y * size.dilation_x;
  const int padded = ceil_div(size.images * down * across * phases, 4) * 4;
  uint rest = take(&index, padded);
  Tile tile = {index, 0, 0, 0, channels * padded};
  tile.x = take(&rest, size.dilation_x);
  tile.x += take(&rest, across) * OUT_X * size.dilation_x;
  tile.y = take(&rest, size.dilation_y);
  tile.y += take(&rest, down) * OUT_Y * size.dilation_y;
  tile.image = rest;
  return tile;
}

// One row of a matrix times values `step` apart. Once unrolled, its zeros and ones cost nothing.
INLINE float combine(const float* factors, int count, const float* values, int step) {
  float sum = -0.0f;
  UNROLL for (int i = 0; i < count; ++i) {
    if (factors[i] != 0.0f) sum += factors[i] * values[i * step];
  }
  return sum;
}

kernel GROUP_OF(ITEMS) void transform_source(global const src_t* restrict src,
                                             SIZE_PARAMETERS global float* restrict transformed) {
  const Sizes size = {SIZES};
  const int channels = size.groups * size.inputs, index = get_global_id(0);
  const Tile tile = tile_of(index, channels, size);
  if (tile.channel >= channels) return;
  src += (min(tile.image, size.images - 1) * channels + tile.channel) * size.height * size.width;

  const float down[] = {SOURCE_Y}, across[] = {SOURCE_X};
  float values[IN_Y * IN_X], rows[IN_Y * IN_X];
  UNROLL for (int i = 0; i < IN_Y * IN_X; ++i) {
    int y = tile.y + i / IN_X * size.dilation_y - size.top;
    int x = tile.x + i % IN_X * size.dilation_x - size.left;
    if (size.padding_mode != ZEROS) {
      y = padded_index(y, size.height, size.padding_mode);
      x = padded_index(x, size.width, size.padding_mode);
    }
    values[i] = 0.0f;
    if ((uint)y < size.height & (uint)x < size.width)
      values[i] = LOAD(SRC_TYPE, src, y * size.width + x);
  }
  UNROLL for (int i = 0; i < IN_Y * IN_X; ++i)
    rows[i] = combine(across + i % IN_X * IN_X, IN_X, values + i / IN_X * IN_X, 1);
  UNROLL for (int i = 0; i < IN_Y * IN_X; ++i)
    transformed[i * tile.stride + index] =
        combine(down + i / IN_X * IN_Y, IN_Y, rows + i % IN_X, IN_X);
}

// The j-th column of results that an item stores: the item that made it, and its offset in dst.
typedef struct {
  int place, owner, x;
} Column;

INLINE Column column_of(uint item, int j, Sizes size) {
  const uint place = size.dilation_x > 1 ? item * OUT_X + j : j * ITEMS + item;
  const Column column = {place, place / OUT_X, place % OUT_X * size.dilation_x};
  return column;
}

// Results change hands through local memory, so that neighbouring items store neighbouring pixels.
kernel GROUP_OF(ITEMS) void transform_destination(global const float* restrict transformed,
                                                  global const src_t* restrict src,
                                                  global const float* restrict filters,
                                                  global dst_t* restrict dst,
                                                  SIZE_PARAMETERS OUTPUT_PARAMETERS) {
  local float results[OUT_Y][ITEMS * OUT_X];
  local int corners[ITEMS], rows_left[ITEMS], columns_left[ITEMS];
  const Sizes size = {SIZES};
  const int channels = size.groups * size.outputs, index = get_global_id(0);
  const uint item = get_local_id(0);
  const Tile tile = tile_of(index, channels, size);
  const bool real = tile.channel < channels && tile.image < size.images;
  columns_left[item] = real ? size.out_width - tile.x : 0;
  if (real) {
    const float down[] = {DESTINATION_Y}, across[] = {DESTINATION_X};
    float values[IN_Y * IN_X], rows[IN_Y * OUT_X];
    UNROLL for (int i = 0; i < IN_Y * IN_X; ++i) values[i] = transformed[i * tile.stride + index];
    const float offset = bias[tile.channel];
    UNROLL for (int i = 0; i < IN_Y * OUT_X; ++i)
      rows[i] = combine(across + i % OUT_X * IN_X, IN_X, values + i / OUT_X * IN_X, 1);
    UNROLL for (int i = 0; i < OUT_Y * OUT_X; ++i)
      results[i / OUT_X][item * OUT_X + i % OUT_X] =
          combine(down + i / OUT_X * IN_Y, IN_Y, rows + i % OUT_X, OUT_X) + offset;
    const int plane = tile.image * channels + tile.channel;
    corners[item] = (plane * size.out_height + tile.y) * size.out_width + tile.x;
    rows_left[item] = size.out_height - tile.y;
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  // The second pass is for the results that are not finite, and runs only if there are any.
  bool spoiled = false;
  UNROLL for (int j = 0; j < OUT_X; ++j) {
    const Column column = column_of(item, j, size);
    if (column.x >= columns_left[column.owner]) continue;
    UNROLL for (int i = 0; i < OUT_Y; ++i) {
      const int y = i * size.dilation_y;
      if (y >= rows_left[column.owner]) continue;
      spoiled |= !isfinite(results[i][column.place]);
      put(results[i][column.place], dst, corners[column.owner] + y * size.out_width + column.x,
          EPILOGUE);
    }
  }
  if (!spoiled) return;
  _Pragma("unroll 1") for (int k = 0; k < OUT_Y * OUT_X; ++k) {
    const Column column = column_of(item, k % OUT_X, size);
    const int down = k / OUT_X * size.dilation_y;
    if (column.x >= columns_left[column.owner] || down >= rows_left[column.owner] ||
        isfinite(results[k / OUT_X][column.place]))
      continue;
    const int at = corners[column.owner] + down * size.out_width + column.x;
    uint image = at;
    const int x = take(&image, size.out_width), y = take(&image, size.out_height);
    const int channel = take(&image, channels);
    put(window_sum(src, NCHW, filters, size, image, channel, y, x) + bias[channel], dst, at,
        EPILOGUE);
  }
}
