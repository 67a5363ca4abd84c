// Depthwise convolution on NHWC, which keeps a network in the layout that tensor cores read best.
//
// A work item makes ROWS x COLUMNS pixels of four channels. It loads each row under them once.
//
// src, dst  NHWC, with a multiple of four channels
// weight    [tap][channel]
// grid      (channels / 4 * column tiles * row tiles * images), which may overshoot
// options   ITEMS; ROWS, COLUMNS; KERNEL_Y, KERNEL_X, STRIDE_Y, STRIDE_X, DILATION_Y, DILATION_X
#include "common/sizes.cl"
#include "large/output.cl"

#define REACH_Y ((ROWS - 1) * STRIDE_Y + (KERNEL_Y - 1) * DILATION_Y + 1)
#define REACH_X ((COLUMNS - 1) * STRIDE_X + (KERNEL_X - 1) * DILATION_X + 1)

kernel GROUP_OF(ITEMS) void depthwise_nhwc(global const src_t* restrict src,
                                           global const float* restrict weight,
                                           global dst_t* restrict dst,
                                           SIZE_PARAMETERS OUTPUT_PARAMETERS) {
  const Sizes size = {SIZES};
  const int channels = size.groups;
  uint image = get_global_id(0);
  const int channel = take(&image, channels / 4) * 4;
  const int first_x = take(&image, ceil_div(size.out_width, COLUMNS)) * COLUMNS;
  const int first_y = take(&image, ceil_div(size.out_height, ROWS)) * ROWS;
  if (image >= size.images) return;
  src += image * in_plane(size) * channels + channel;

  int columns[REACH_X];
  UNROLL for (int i = 0; i < REACH_X; ++i)
    columns[i] = padded_index(first_x * STRIDE_X + i - size.left, size.width, size.padding_mode);
  float4 sums[ROWS][COLUMNS];
  UNROLL for (int r = 0; r < ROWS; ++r)
    UNROLL for (int c = 0; c < COLUMNS; ++c) sums[r][c] = LOAD4(FLOAT32, bias, channel);

  UNROLL for (int j = 0; j < REACH_Y; ++j) {
    const int y = padded_index(first_y * STRIDE_Y + j - size.top, size.height, size.padding_mode);
    float4 row[REACH_X];
    UNROLL for (int i = 0; i < REACH_X; ++i) {
      // Loading before choosing lets all of a row's loads be under way together.
      const int pixel = max(y, 0) * size.width + max(columns[i], 0);
      const float4 value = LOAD4(SRC_TYPE, src, pixel * channels);
      row[i] = (y | columns[i]) < 0 ? (float4)0.0f : value;
    }
    UNROLL for (int r = 0; r < ROWS; ++r) {
      const int down = j - r * STRIDE_Y, tap_y = down / DILATION_Y;
      if (down < 0 || down % DILATION_Y || tap_y >= KERNEL_Y) continue;
      UNROLL for (int tap_x = 0; tap_x < KERNEL_X; ++tap_x) {
        const float4 w = LOAD4(FLOAT32, weight, (tap_y * KERNEL_X + tap_x) * channels + channel);
        UNROLL for (int c = 0; c < COLUMNS; ++c)
          sums[r][c] += w * row[c * STRIDE_X + tap_x * DILATION_X];
      }
    }
  }

  UNROLL for (int r = 0; r < ROWS; ++r) {
    UNROLL for (int c = 0; c < COLUMNS; ++c) {
      const int y = first_y + r, x = first_x + c;
      if (y >= size.out_height || x >= size.out_width) continue;
      const int at = dst_at(image, channel, y * size.out_width + x, channels, out_plane(size));
      put4(sums[r][c], dst, at, EPILOGUE);
    }
  }
}
