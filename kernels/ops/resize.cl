// Nearest or bilinear resizing, through the tables that ir/problems/resize.py describes.
#include "ops/quads.cl"

kernel void resize(global const src_t* src, int height, int width, global dst_t* dst, int images,
                   int channels, int out_height, int out_width, global const int2* rows,
                   global const float* row_shares, global const int2* columns,
                   global const float* column_shares, int bilinear) {
  Quad quad;
  if (!locate_real(&quad, dst, images, channels, out_height * out_width)) return;
  const int y = quad.pixel / out_width, x = quad.pixel % out_width;
  const int2 row = rows[y] * width, column = columns[x];
#define AT(pixel) load_src_channels(src, quad.image, quad.channel, pixel, channels, height * width)
  float4 value = AT(row.x + column.x);
  if (bilinear) {
    const float across = column_shares[x], down = row_shares[y];
    const float4 upper = value * (1.0f - across) + AT(row.x + column.y) * across;
    const float4 lower = AT(row.y + column.x) * (1.0f - across) + AT(row.y + column.y) * across;
    value = upper * (1.0f - down) + lower * down;
  }
  store_quad(value, dst, quad, channels, out_height * out_width);
}
