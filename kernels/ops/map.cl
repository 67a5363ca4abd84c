// Changes a tensor's form, with an activation on the way.
#include "common/activation.cl"
#include "ops/quads.cl"

kernel void map(global const src_t* src, global dst_t* dst, int images, int channels, int pixels,
                ACTIVATION_PARAMETERS) {
  Quad quad;
  if (!locate_real(&quad, dst, images, channels, pixels)) return;
  const float4 x = load_src_channels(src, quad.image, quad.channel, quad.pixel, channels, pixels);
  store_quad(activate4(x, ACTIVATION), dst, quad, channels, pixels);
}
