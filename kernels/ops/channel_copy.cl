// Copies a run of channels that starts at a multiple of four on both sides.
//
// `count` may reach past dst's channels, to zero its spare lanes.
#include "ops/quads.cl"

kernel void channel_copy(global const src_t* src, int src_channels, int src_first,
                         global dst_t* dst, int dst_channels, int dst_first, int images, int count,
                         int pixels OVERFLOW_PARAMETER) {
  Quad quad;
  if (!locate(&quad, images, count, pixels)) return;
  const int from = src_first + quad.channel;
  float4 x = 0.0f;
  if (from < src_channels)
    x = load_src_channels(src, quad.image, from, quad.pixel, src_channels, pixels);
  quad.channel += dst_first;
  WATCH_RESULT(x);
  store_quad(x, dst, quad, dst_channels, pixels);
}
