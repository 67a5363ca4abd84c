// The grid of most ops: a work item makes four channels of one output pixel.
#include "common/overflow.cl"
#include "common/tensors.cl"

typedef struct {
  int image, channel, pixel;
} Quad;

// Neighbouring work items write neighbouring memory. False for one past the end of the grid.
INLINE bool locate(Quad* quad, int images, int channels, int pixels) {
  const int blocks = (channels - 1) / 4 + 1, id = get_global_id(0);
  quad->channel = 4 * (DST_LAYOUT == NHWC ? id % blocks : id / pixels % blocks);
  quad->pixel = DST_LAYOUT == NHWC ? id / blocks % pixels : id % pixels;
  quad->image = id / pixels / blocks;
  return quad->image < images;
}

// For a grid over all of dst. Deals with quads that are only spare lanes, and is false for them.
INLINE bool locate_real(Quad* quad, global dst_t* dst, int images, int channels, int pixels) {
  if (!locate(quad, images, stored_channels(DST_LAYOUT, channels), pixels)) return false;
  if (quad->channel < channels) return true;
  store_dst_channels(0.0f, dst, quad->image, quad->channel, quad->pixel, channels, pixels);
  return false;
}

INLINE void store_quad(float4 value, global dst_t* dst, Quad quad, int channels, int pixels) {
  store_dst_channels(value, dst, quad.image, quad.channel, quad.pixel, channels, pixels);
}
