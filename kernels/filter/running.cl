// The sum, max or min of each window, in a time that does not depend on the window's size.
//
// Each axis is cut into blocks as long as the window, and a work item takes one block of one line.
// A window is the end of its block and the start of the next: both are running totals, and nothing
// is subtracted. The two kernels take a band of output rows, from `first_row` on.
//
// downs, ends  scratch of [image][row of the band][column][channel]. `downs` has the padded columns
// weight       one for each channel, by which inputs are multiplied
// options      SIGN: 1 for a max, -1 for a min, 0 for a sum
#include "filter/planes.cl"

#define NEUTRAL (SIGN ? -SIGN * INFINITY : 0.0f)
#define BAND int first_row, int band_rows

INLINE float join(float a, float b) {
  if (!SIGN) return a + b;
  return (SIGN > 0 ? b > a : b < a) | isnan(b) ? b : a;
}

INLINE int padded_width(Sizes size) { return size.out_width + size.kernel_x - 1; }

// grid  (channels * padded columns * blocks of rows * images)
kernel void down(global const src_t* restrict src, global const float* restrict weight,
                 global float* restrict downs, SIZE_PARAMETERS BAND) {
  const Sizes size = {SIZES};
  const int taps = size.kernel_y, step = padded_width(size) * size.groups;
  uint rest = get_global_id(0);
  Plane plane;
  plane.channel = take(&rest, size.groups);
  const int x = take(&rest, padded_width(size));
  const int first = take(&rest, ceil_div(band_rows, taps)) * taps, first_y = first_row + first;
  plane.image = rest;
  if (rest >= size.images) return;
  downs += (plane.image * band_rows + first) * step + x * size.groups + plane.channel;
  const int count = min(taps, band_rows - first);
  const float factor = SIGN ? 1.0f : weight[plane.channel];

  float total = NEUTRAL;
  for (int i = taps - 1; i >= 0; --i) {
    total = join(total, factor * padded(src, size, plane, first_y + i, x, NEUTRAL));
    if (i < count) downs[i * step] = total;
  }
  total = NEUTRAL;
  for (int i = 1; i < count; ++i) {
    total = join(total, factor * padded(src, size, plane, first_y + taps - 1 + i, x, NEUTRAL));
    downs[i * step] = join(downs[i * step], total);
  }
}

// grid  (channels * blocks of columns * rows of the band * images)
kernel void across(global const float* restrict downs, global float* restrict ends,
                   global dst_t* restrict dst, SIZE_PARAMETERS BAND, EPILOGUE_PARAMETERS) {
  const Sizes size = {SIZES};
  const int taps = size.kernel_x, step = size.groups;
  uint rest = get_global_id(0);
  Plane plane;
  plane.channel = take(&rest, size.groups);
  const int first_x = take(&rest, ceil_div(size.out_width, taps)) * taps, line = rest;
  const int y = first_row + take(&rest, band_rows);
  plane.image = rest;
  if (rest >= size.images) return;
  downs += (line * padded_width(size) + first_x) * step + plane.channel;
  ends += (line * size.out_width + first_x) * step + plane.channel;
  const int count = min(taps, size.out_width - first_x);

  float total = NEUTRAL;
  for (int i = taps - 1; i >= 0; --i) {
    total = join(total, downs[i * step]);
    if (i < count) ends[i * step] = total;
  }
  total = NEUTRAL;
  for (int i = 0; i < count; ++i) {
    if (i) total = join(total, downs[(taps - 1 + i) * step]);
    const float result = join(ends[i * step], total);
    const int at = output_at(size, plane, y, first_x + i);
#if SIGN
    WATCH_RESULT(result);
    STORE(DST_TYPE, result, dst, at);
#else
    finish(result, dst, at, plane.channel, EPILOGUE);
#endif
  }
}
