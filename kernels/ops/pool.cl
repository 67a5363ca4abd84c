// Max, min or average pooling. `sign` is 1 for a max, -1 for a min and 0 for an average.
#include "ops/quads.cl"

#define WINDOW(a) int a##_taps, int a##_stride, int a##_gap, int a##_before, int a##_after

// How many taps of a window that starts at `first` lie before `limit`.
INLINE int taps_before(int limit, int first, int taps, int gap) {
  return limit <= first ? 0 : min(taps, (limit - first - 1) / gap + 1);
}

kernel void pool(global const src_t* src, int height, int width, global dst_t* dst, int images,
                 int channels, int out_height, int out_width, WINDOW(y), WINDOW(x), int sign,
                 int count_padding OVERFLOW_PARAMETER) {
  Quad quad;
  if (!locate_real(&quad, dst, images, channels, out_height * out_width)) return;
  const int top = quad.pixel / out_width * y_stride - y_before;
  const int left = quad.pixel % out_width * x_stride - x_before;
  const int i0 = taps_before(0, top, y_taps, y_gap), i1 = taps_before(height, top, y_taps, y_gap);
  const int j0 = taps_before(0, left, x_taps, x_gap), j1 = taps_before(width, left, x_taps, x_gap);

  float4 largest = -INFINITY, sum = 0.0f;
  for (int i = i0; i < i1; ++i) {
    float4 row = 0.0f;  // summed apart, so that rounding grows with the side and not the area
    for (int j = j0; j < j1; ++j) {
      const int pixel = (top + i * y_gap) * width + left + j * x_gap;
      const float4 x =
          load_src_channels(src, quad.image, quad.channel, pixel, channels, height * width);
      const float4 rival = sign < 0 ? -x : x;
      largest = (rival > largest) | isnan(x) ? rival : largest;
      row += x;
    }
    sum += row;
  }
  const int rows = count_padding ? taps_before(height + y_after, top, y_taps, y_gap) : i1 - i0;
  const int columns = count_padding ? taps_before(width + x_after, left, x_taps, x_gap) : j1 - j0;
  const float4 result = sign ? largest * (float)sign : sum / fmax((float)rows * columns, 1.0f);
  WATCH_RESULT(result);
  store_quad(result, dst, quad, channels, out_height * out_width);
}
