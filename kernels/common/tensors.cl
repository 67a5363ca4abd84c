// A step's input and output in any form.
//
// options  SRC_LAYOUT, DST_LAYOUT: NCHW, NHWC, NC4HW4, NC8HW8 or NC16HW16
//          SRC_TYPE, DST_TYPE: see storage.cl
// A pixel is row * width + column. Indices fit an int: the host refuses larger tensors.
#include "common/storage.cl"

// A layout's value is the number of channels that lie together; NHWC keeps them all together.
#define NHWC 0
#define NCHW 1
#define NC4HW4 4
#define NC8HW8 8
#define NC16HW16 16

#define src_t STORED(SRC_TYPE)
#define dst_t STORED(DST_TYPE)

// The channels in memory, spare lanes included.
INLINE int stored_channels(int layout, int channels) {
  return layout <= NCHW ? channels : (channels + layout - 1) & -layout;
}

INLINE int element_at(int layout, int image, int channel, int pixel, int channels, int pixels) {
  if (layout == NHWC) return (image * pixels + pixel) * channels + channel;
  const int lane = channel & (layout - 1);
  return (image * stored_channels(layout, channels) + channel - lane) * pixels + pixel * layout +
         lane;
}

INLINE int src_at(int image, int channel, int pixel, int channels, int pixels) {
  return element_at(SRC_LAYOUT, image, channel, pixel, channels, pixels);
}

INLINE int dst_at(int image, int channel, int pixel, int channels, int pixels) {
  return element_at(DST_LAYOUT, image, channel, pixel, channels, pixels);
}

// A choice and not a product: infinity times a padding weight is NaN, which would spread.
INLINE float4 zero_spare_lanes(float4 value, int lanes) {
  return select((float4)0.0f, value, (int4)(0, 1, 2, 3) < lanes);
}

// Channels `channel` to `channel + 3` of a pixel, from a multiple of four below stored_channels.
// Those past the last read as zero.
#define DEFINE_LOAD_CHANNELS(name, layout, type)                                                \
  INLINE float4 name(global const STORED(type)* p, int image, int channel, int pixel,           \
                     int channels, int pixels) {                                                \
    const int at = element_at(layout, image, channel, pixel, channels, pixels);                 \
    if (layout > NCHW) return LOAD4(type, p, at);                                               \
    const int step = layout == NCHW ? pixels : 1, last = channels - channel - 1;                \
    const float4 value = (float4)(LOAD(type, p, at), LOAD(type, p, at + min(1, last) * step),   \
                                  LOAD(type, p, at + min(2, last) * step),                      \
                                  LOAD(type, p, at + min(3, last) * step));                     \
    return zero_spare_lanes(value, last + 1);                                                   \
  }
DEFINE_LOAD_CHANNELS(load_src_channels, SRC_LAYOUT, SRC_TYPE)
DEFINE_LOAD_CHANNELS(load_dst_channels, DST_LAYOUT, DST_TYPE)

// The same four channels. Spare lanes get zero, whatever `value` holds there.
INLINE void store_dst_channels(float4 value, global dst_t* dst, int image, int channel, int pixel,
                               int channels, int pixels) {
  const int at = dst_at(image, channel, pixel, channels, pixels), lanes = channels - channel;
#if DST_LAYOUT > NCHW
  STORE4(DST_TYPE, zero_spare_lanes(value, lanes), dst, at);
#else
  const int step = DST_LAYOUT == NCHW ? pixels : 1;
  STORE(DST_TYPE, value.x, dst, at);
  if (lanes > 1) STORE(DST_TYPE, value.y, dst, at + step);
  if (lanes > 2) STORE(DST_TYPE, value.z, dst, at + 2 * step);
  if (lanes > 3) STORE(DST_TYPE, value.w, dst, at + 3 * step);
#endif
}
