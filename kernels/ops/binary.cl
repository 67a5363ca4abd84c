// Arithmetic on two tensors of four axes. An operand's axis of length 1 is broadcast.
#include "common/activation.cl"
#include "ops/arithmetic.cl"
#include "ops/quads.cl"

#define SHAPE(t) int t##_images, int t##_channels, int t##_height, int t##_width

INLINE float4 operand(global const src_t* src, Quad quad, int y, int x, SHAPE(src)) {
  const int image = min(quad.image, src_images - 1), pixels = src_height * src_width;
  const int pixel = min(y, src_height - 1) * src_width + min(x, src_width - 1);
  if (src_channels == 1) return LOAD(SRC_TYPE, src, src_at(image, 0, pixel, 1, pixels));
  return load_src_channels(src, image, quad.channel, pixel, src_channels, pixels);
}

kernel void binary(global const src_t* left, SHAPE(left), global const src_t* right, SHAPE(right),
                   global dst_t* dst, SHAPE(dst), int kind, ACTIVATION_PARAMETERS) {
  const int pixels = dst_height * dst_width;
  Quad quad;
  if (!locate_real(&quad, dst, dst_images, dst_channels, pixels)) return;
  const int y = quad.pixel / dst_width, x = quad.pixel % dst_width;
  const float4 a = operand(left, quad, y, x, left_images, left_channels, left_height, left_width);
  const float4 b =
      operand(right, quad, y, x, right_images, right_channels, right_height, right_width);
  store_quad(activate4(COMBINED(kind, a, b), ACTIVATION), dst, quad, dst_channels, pixels);
}
