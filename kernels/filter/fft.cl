// Convolution by Fourier transforms of overlapping tiles (overlap-save), at a stride of 1.
//
// The filters are real, so two boxes of one image are the real and imaginary parts of one tile. A
// work group transforms one line of a tile in local memory: its columns, then its rows there and
// back, then its columns back. Frequencies stay in bit-reversed order. A linear tile is one run of a
// row, folded into rows: turning each value between the passes makes them one long transform.
//
// ins, outs  scratch of [tile][channel][row][column], for the tiles from `first_tile` on
// spectra    [output][input in its group][row][column], or with `alike` only one
// twiddles   exp(-2 pi i k / LONGEST), for k up to half of LONGEST
// turns      [row][column]; null unless the tile is linear
// options    ITEMS: the work-group size; LONGEST: the most points in a line
#include "filter/planes.cl"

#define TILE_PARAMETERS \
  int rows, int columns, int box_rows, int box_columns, int linear, int first_tile
#define EACH(i, count) for (int i = get_local_id(0); i < count; i += ITEMS)
// Enormous values would overflow a tile's sums, or drown its other values.
#define LARGEST 0x1p100f

INLINE float2 times(float2 a, float2 b) { return a.x * b + a.y * (float2)(-b.y, b.x); }
INLINE float2 conjugate(float2 a) { return (float2)(a.x, -a.y); }

INLINE void transform(local float2* line, int length, bool inverse, global const float2* twiddles) {
  for (int pass = 1; pass < length; pass *= 2) {
    const int span = inverse ? pass : length / 2 / pass;
    barrier(CLK_LOCAL_MEM_FENCE);
    EACH(i, length / 2) {
      const int j = i & (span - 1), at = 2 * i - j;
      const float2 turn = twiddles[j * (LONGEST / 2 / span)], a = line[at];
      const float2 b = inverse ? times(line[at + span], conjugate(turn)) : line[at + span];
      line[at] = a + b;
      line[at + span] = inverse ? a - b : times(a - b, turn);
    }
  }
  barrier(CLK_LOCAL_MEM_FENCE);
}

typedef struct {
  int image, top[2], left[2];  // a box past the image's last lies below it
} Tile;

INLINE Tile tile_at(Sizes size, int index, int box_rows, int box_columns) {
  const int across = ceil_div(size.out_width, box_columns);
  const int pairs = ceil_div(across * ceil_div(size.out_height, box_rows), 2);
  Tile tile;
  tile.image = index / pairs;
  UNROLL for (int part = 0; part < 2; ++part) {
    const int box = index % pairs * 2 + part;
    tile.top[part] = box / across * box_rows, tile.left[part] = box % across * box_columns;
  }
  return tile;
}

// grid  (ITEMS * columns * input channels * tiles)
kernel GROUP_OF(ITEMS) void forward(global const src_t* restrict src,
                                    global const float2* restrict twiddles,
                                    global float2* restrict ins, SIZE_PARAMETERS TILE_PARAMETERS) {
  local float2 line[LONGEST];
  const Sizes size = {SIZES};
  uint rest = get_group_id(0);
  const int column = take(&rest, columns);
  ins += rest * rows * columns + column;
  Plane plane;
  plane.channel = take(&rest, all_inputs(size));
  const Tile tile = tile_at(size, first_tile + rest, box_rows, box_columns);
  plane.image = tile.image;
  const int y_end = size.out_height + (size.kernel_y - 1) * size.dilation_y;
  const int x_end = size.out_width + (size.kernel_x - 1) * size.dilation_x;
  EACH(row, rows) {
    float parts[2];
    UNROLL for (int part = 0; part < 2; ++part) {
      const int y = tile.top[part] + (linear ? 0 : row);
      const int x = tile.left[part] + column + (linear ? row * columns : 0);
      const bool needed = tile.top[part] < size.out_height && y < y_end && x < x_end;
      const float value = needed ? padded(src, size, plane, y, x, 0.0f) : 0.0f;
      parts[part] = fabs(value) > LARGEST ? NAN : value;  // so that the tile is redone
    }
    line[row] = (float2)(parts[0], parts[1]);
  }
  transform(line, rows, false, twiddles);
  EACH(row, rows) ins[row * columns] = line[row];
}

// grid  (ITEMS * rows * output channels * tiles)
kernel GROUP_OF(ITEMS) void multiply(global const float2* restrict ins,
                                     global const float2* restrict twiddles,
                                     global const float2* restrict turns,
                                     global const float2* restrict spectra,
                                     global float2* restrict outs, int alike,
                                     SIZE_PARAMETERS TILE_PARAMETERS) {
  local float2 line[LONGEST], sums[LONGEST];
  const Sizes size = {SIZES};
  uint rest = get_group_id(0);
  const int start = take(&rest, rows) * columns, points = rows * columns;
  outs += rest * points + start;
  const int output = take(&rest, all_outputs(size));
  ins += (rest * all_inputs(size) + output / size.outputs * size.inputs) * points + start;
  spectra += (alike ? 0 : output * size.inputs * points) + start;
  EACH(i, columns) sums[i] = 0.0f;
  for (int input = 0; input < size.inputs; ++input, ins += points, spectra += points) {
    EACH(i, columns) line[i] = linear ? times(ins[i], turns[start + i]) : ins[i];
    transform(line, columns, false, twiddles);
    EACH(i, columns) sums[i] += times(line[i], spectra[i]);
  }
  transform(sums, columns, true, twiddles);
  EACH(i, columns) outs[i] = linear ? times(sums[i], conjugate(turns[start + i])) : sums[i];
}

// grid  (ITEMS * columns * output channels * tiles)
kernel GROUP_OF(ITEMS) void inverse(global const float2* restrict outs,
                                    global const float2* restrict twiddles,
                                    global const src_t* restrict src,
                                    global const float* restrict filters,
                                    global dst_t* restrict dst, SIZE_PARAMETERS TILE_PARAMETERS,
                                    EPILOGUE_PARAMETERS) {
  local float2 line[LONGEST];
  const Sizes size = {SIZES};
  uint rest = get_group_id(0);
  const int column = take(&rest, columns);
  outs += rest * rows * columns + column;
  Plane plane;
  plane.channel = take(&rest, all_outputs(size));
  const Tile tile = tile_at(size, first_tile + rest, box_rows, box_columns);
  plane.image = tile.image;
  EACH(row, rows) line[row] = outs[row * columns];
  transform(line, rows, true, twiddles);
  EACH(both, 2 * rows) {
    const int row = both / 2, i = linear ? 0 : row, j = column + (linear ? row * columns : 0);
    const int y = (both % 2 ? tile.top[1] : tile.top[0]) + i;
    const int x = (both % 2 ? tile.left[1] : tile.left[0]) + j;
    if (i >= box_rows || j >= box_columns || y >= size.out_height || x >= size.out_width) continue;
    float sum = both % 2 ? line[row].y : line[row].x;
    if (!isfinite(sum)) {
      sum = window_sum(src, SRC_LAYOUT, filters, size, plane.image, plane.channel, y, x);
    }
    finish(sum, dst, output_at(size, plane, y, x), plane.channel, EPILOGUE);
  }
}
