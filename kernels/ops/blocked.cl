// A chain over tensors of four axes in any forms. An input's axis of length 1 is broadcast.
//
// An input that `repeats` may have such axes; any other has the output's shape.
#include "ops/chain.cl"
#include "ops/quads.cl"

#define LOADER(i, type, layout, repeats) DEFINE_LOAD_CHANNELS(load##i, layout, type)
INPUTS(LOADER)

#define PARAMETERS(i, type, layout, repeats) \
  , global const STORED(type) * in##i, int images##i, int channels##i, int height##i, int width##i

#define READ(i, type, layout, repeats)                                                         \
  float4 r##i;                                                                                 \
  if (repeats) {                                                                               \
    const int image = min(quad.image, images##i - 1), area = height##i * width##i;             \
    const int pixel = min(row, height##i - 1) * width##i + min(column, width##i - 1);          \
    r##i = channels##i == 1                                                                    \
               ? (float4)LOAD(type, in##i, element_at(layout, image, 0, pixel, 1, area))       \
               : load##i(in##i, image, quad.channel, pixel, channels##i, area);                \
  } else {                                                                                     \
    r##i = load##i(in##i, quad.image, quad.channel, quad.pixel, channels, height * width);     \
  }

kernel void blocked(global dst_t* dst, int images, int channels, int height,
                    int width INPUTS(PARAMETERS) LITERALS OVERFLOW_PARAMETER) {
  Quad quad;
  if (!locate_real(&quad, dst, images, channels, height * width)) return;
  const int row = quad.pixel / width, column = quad.pixel % width;
  INPUTS(READ)
  CHAIN
  WATCH_RESULT(zero_spare_lanes(RESULT, channels - quad.channel));
  store_quad(RESULT, dst, quad, channels, height * width);
}
