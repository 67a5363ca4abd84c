// Resizing, through the tables that ir/problems/resize.py describes.
#include "ops/quads.cl"

kernel void resize(global const src_t* src, int height, int width, global dst_t* dst, int images,
                   int channels, int out_height, int out_width, global const int* rows,
                   global const float* row_weights, global const int* columns,
                   global const float* column_weights, int down, int across OVERFLOW_PARAMETER) {
  Quad quad;
  if (!locate_real(&quad, dst, images, channels, out_height * out_width)) return;
  const int y = quad.pixel / out_width * down, x = quad.pixel % out_width * across;
  float4 sum = -0.0f;
  for (int i = y; i < y + down; ++i) {
    for (int j = x; j < x + across; ++j) {
      const int pixel = rows[i] * width + columns[j];
      sum += row_weights[i] * column_weights[j] *
             load_src_channels(src, quad.image, quad.channel, pixel, channels, height * width);
    }
  }
  WATCH_RESULT(sum);
  store_quad(sum, dst, quad, channels, out_height * out_width);
}
