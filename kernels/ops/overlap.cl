// Adds up the products that a transposed convolution's taps leave on each output pixel.
//
// src  channels are [group][tap][channel in group]
#include "common/activation.cl"
#include "ops/quads.cl"

#define WINDOW(a) int a##_taps, int a##_stride, int a##_gap, int a##_before

// The input row or column whose tap lands `distance` after its first, or -1.
INLINE int source(int distance, int stride, int size) {
  return distance >= 0 && distance % stride == 0 && distance / stride < size ? distance / stride : -1;
}

kernel void overlap(global const src_t* src, int height, int width, global dst_t* dst, int images,
                    int channels, int out_height, int out_width, WINDOW(y), WINDOW(x),
                    int per_group, global const float* bias, ACTIVATION_PARAMETERS) {
  Quad quad;
  if (!locate_real(&quad, dst, images, channels, out_height * out_width)) return;
  const int taps = y_taps * x_taps, pixels = height * width;
  const int4 channel = min(quad.channel + (int4)(0, 1, 2, 3), (int4)(channels - 1));
  const int4 first = channel / per_group * per_group * taps + channel % per_group;

  float4 sum = (float4)(bias[channel.x], bias[channel.y], bias[channel.z], bias[channel.w]);
  for (int i = 0; i < y_taps; ++i) {
    const int y = source(quad.pixel / out_width + y_before - i * y_gap, y_stride, height);
    for (int j = 0; y >= 0 && j < x_taps; ++j) {
      const int x = source(quad.pixel % out_width + x_before - j * x_gap, x_stride, width);
      if (x < 0) continue;
      const int4 from = first + (i * x_taps + j) * per_group;
#define AT(c) LOAD(SRC_TYPE, src, src_at(quad.image, c, y * width + x, channels * taps, pixels))
      sum += (float4)(AT(from.x), AT(from.y), AT(from.z), AT(from.w));
    }
  }
  store_quad(activate4(sum, ACTIVATION), dst, quad, channels, out_height * out_width);
}
