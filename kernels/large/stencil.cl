// Direct convolution on NCHW planes, for layers with few input channels in a group. A work item
// makes ROWS x COLUMNS pixels of CHANNELS channels from a window that it holds in registers.
//
// weight   [group][output block][input][tap][CHANNELS], zero-padded to whole blocks
// grid     (column blocks * row blocks * output blocks * groups * images), which may overshoot
// options  CHANNELS: 1, 2, 4, 8 or 16; ROWS; COLUMNS; ITEMS: the work-group size
//          KERNEL_Y, KERNEL_X, STRIDE_Y, STRIDE_X, DILATION_Y, DILATION_X
//          BAND: how many of the kernel's rows one window serves, KERNEL_Y or 1
//          LOAD_WIDTH, STORE_WIDTH: 4 where rows are aligned and padding is zeros, else 1
//          LEAD: how many columns a window starts early, to be aligned
#include "common/sizes.cl"
#include "large/output.cl"

#define WINDOW_ROWS ((ROWS - 1) * STRIDE_Y + (BAND - 1) * DILATION_Y + 1)
#define WINDOW_REACH (LEAD + (COLUMNS - 1) * STRIDE_X + (KERNEL_X - 1) * DILATION_X + 1)
#define WINDOW_COLUMNS ((WINDOW_REACH + LOAD_WIDTH - 1) / LOAD_WIDTH * LOAD_WIDTH)

#define EACH_PIXEL(i, j) \
  UNROLL for (int i = 0; i < ROWS; ++i) UNROLL for (int j = 0; j < COLUMNS; ++j)

INLINE void load_window(float window[WINDOW_ROWS][WINDOW_COLUMNS], global const src_t* restrict src,
                        int first_y, int first_x, Sizes size) {
  global const src_t* corner = src + (first_y * size.width + first_x);
  UNROLL for (int i = 0; i < WINDOW_ROWS; ++i) {
    UNROLL for (int j = 0; j < WINDOW_COLUMNS; j += LOAD_WIDTH) {
      const int y = first_y + i, x = first_x + j;
      const bool inside = (uint)y < size.height & (uint)x < size.width;
#if LOAD_WIDTH == 4
      float4 value = 0.0f;
      if (inside) value = LOAD4(SRC_TYPE, corner, i * size.width + j);
      window[i][j] = value.x, window[i][j + 1] = value.y;
      window[i][j + 2] = value.z, window[i][j + 3] = value.w;
#else
      window[i][j] = 0.0f;
      if (size.padding_mode != ZEROS) {
        const int row = padded_index(y, size.height, size.padding_mode);
        const int column = padded_index(x, size.width, size.padding_mode);
        window[i][j] = LOAD(SRC_TYPE, src, row * size.width + column);
      } else if (inside) {
        window[i][j] = LOAD(SRC_TYPE, corner, i * size.width + j);
      }
#endif
    }
  }
}

INLINE void load_tap(float tap[CHANNELS], global const float* restrict weight) {
#if CHANNELS % 4
  UNROLL for (int c = 0; c < CHANNELS; ++c) tap[c] = weight[c];
#else
  UNROLL for (int c = 0; c < CHANNELS; c += 4) {
    const float4 four = LOAD4(FLOAT32, weight, c);
    tap[c] = four.x, tap[c + 1] = four.y, tap[c + 2] = four.z, tap[c + 3] = four.w;
  }
#endif
}

kernel GROUP_OF(ITEMS) void stencil(global const src_t* restrict src,
                                    global const float* restrict weight,
                                    global dst_t* restrict dst, SIZE_PARAMETERS OUTPUT_PARAMETERS) {
  const Sizes size = {SIZES};
  const int blocks = ceil_div(size.outputs, CHANNELS);
  uint rest = get_global_id(0);
  const int x = take(&rest, ceil_div(size.out_width, COLUMNS)) * COLUMNS;
  const int y = take(&rest, ceil_div(size.out_height, ROWS)) * ROWS;
  const int block = take(&rest, blocks), stack = rest, group = take(&rest, size.groups);
  if (rest >= size.images) return;
  src += stack * size.inputs * size.height * size.width;
  weight += (group * blocks + block) * size.inputs * KERNEL_Y * KERNEL_X * CHANNELS;

  float sums[CHANNELS][ROWS][COLUMNS];
  UNROLL for (int c = 0; c < CHANNELS; ++c) {
    const float offset = bias[group * size.outputs + min(block * CHANNELS + c, size.outputs - 1)];
    EACH_PIXEL(i, j) sums[c][i][j] = offset;
  }
  _Pragma("unroll 1") for (uint band = 0; band < size.inputs * (KERNEL_Y / BAND); ++band) {
    float window[WINDOW_ROWS][WINDOW_COLUMNS];
    load_window(window, src + band / (KERNEL_Y / BAND) * size.height * size.width,
                y * STRIDE_Y + band % (KERNEL_Y / BAND) * DILATION_Y - size.top,
                x * STRIDE_X - size.left - LEAD, size);
    UNROLL for (int t = 0; t < BAND * KERNEL_X; ++t, weight += CHANNELS) {
      const int row = t / KERNEL_X * DILATION_Y, column = LEAD + t % KERNEL_X * DILATION_X;
      float tap[CHANNELS];
      load_tap(tap, weight);
      UNROLL for (int c = 0; c < CHANNELS; ++c) {
        EACH_PIXEL(i, j)
          sums[c][i][j] += tap[c] * window[row + i * STRIDE_Y][column + j * STRIDE_X];
      }
    }
  }

  const int plane = size.out_height * size.out_width;
  const int corner = (stack * size.outputs + block * CHANNELS) * plane + y * size.out_width + x;
  UNROLL for (int c = 0; c < CHANNELS; ++c) {
    if (size.outputs % CHANNELS && block * CHANNELS + c >= size.outputs) continue;
    EACH_PIXEL(i, j) {
      if (j % STORE_WIDTH || (size.out_height % ROWS && y + i >= size.out_height) ||
          (size.out_width % COLUMNS && x + j >= size.out_width))
        continue;
      const float* sum = &sums[c][i][j];
      const int at = corner + c * plane + i * size.out_width + j;
#if STORE_WIDTH == 4
      put4((float4)(sum[0], sum[1], sum[2], sum[3]), dst, at, EPILOGUE);
#else
      put(*sum, dst, at, EPILOGUE);
#endif
    }
  }
}
