// Filters that are a sum of a few columns times rows. A work group makes four rows of ITEMS outputs:
// down the image into local memory, then across it.
//
// columns, rows  [channel][term][tap]
// filters        the filters themselves, to redo sums that are not finite; or null
// grid           (ITEMS * channels * blocks of columns * bands of rows * images)
// options        ITEMS: the work-group size
#include "filter/planes.cl"

kernel GROUP_OF(ITEMS) void low_rank(global const src_t* restrict src,
                                     global const float* restrict columns,
                                     global const float* restrict rows,
                                     global const float* restrict filters,
                                     global dst_t* restrict dst, int rank,
                                     SIZE_PARAMETERS EPILOGUE_PARAMETERS) {
  local float4 line[2 * ITEMS];
  const Sizes size = {SIZES};
  const int item = get_local_id(0);
  uint rest = get_group_id(0);
  Plane plane;
  plane.channel = take(&rest, size.groups);
  const int first_x = take(&rest, ceil_div(size.out_width, ITEMS)) * ITEMS;
  const int first_y = take(&rest, ceil_div(size.out_height, 4)) * 4;
  plane.image = rest;

  float4 sums = 0.0f;
  for (int term = plane.channel * rank; term < (plane.channel + 1) * rank; ++term) {
    global const float* column = columns + term * size.kernel_y;
    // The line holds the inputs of ITEMS taps at a time.
    for (int first = 0; first < size.kernel_x; first += ITEMS) {
      const int taps = min(size.kernel_x - first, ITEMS);
      barrier(CLK_LOCAL_MEM_FENCE);
      for (int i = item; i < ITEMS + taps - 1; i += ITEMS) {
        const int x = first_x + first + i;
        float4 window = (float4)(0.0f, padded(src, size, plane, first_y, x, 0.0f),
                                 padded(src, size, plane, first_y + 1, x, 0.0f),
                                 padded(src, size, plane, first_y + 2, x, 0.0f));
        float4 down = 0.0f;
        for (int tap = 0; tap < size.kernel_y; ++tap) {
          window = (float4)(window.yzw, padded(src, size, plane, first_y + 3 + tap, x, 0.0f));
          down += column[tap] * window;
        }
        line[i] = down;
      }
      barrier(CLK_LOCAL_MEM_FENCE);
      global const float* row = rows + term * size.kernel_x + first;
      for (int tap = 0; tap < taps; ++tap) sums += row[tap] * line[item + tap];
    }
  }

  const int x = first_x + item;
  for (int y = first_y; x < size.out_width && y < min(first_y + 4, size.out_height); ++y) {
    float sum = sums.x;
    sums = sums.yzwx;
    if (filters && !isfinite(sum)) {
      sum = window_sum(src, SRC_LAYOUT, filters, size, plane.image, plane.channel, y, x);
    }
    finish(sum, dst, output_at(size, plane, y, x), plane.channel, EPILOGUE);
  }
}
