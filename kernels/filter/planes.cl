// What the filters share: one channel of one image at a time, in an unblocked layout.
#include "common/epilogue.cl"
#include "common/window_sum.cl"

typedef struct {
  int image, channel;
} Plane;

// The padded input, counted from its first row and column. `outside` stands for constant padding.
INLINE float padded(global const src_t* src, Sizes size, Plane plane, int y, int x, float outside) {
  y = padded_index(y - size.top, size.height, size.padding_mode);
  x = padded_index(x - size.left, size.width, size.padding_mode);
  if ((y | x) < 0) return outside;
  const int pixel = y * size.width + x;
  return LOAD(SRC_TYPE, src, src_at(plane.image, plane.channel, pixel, all_inputs(size), in_plane(size)));
}

INLINE int output_at(Sizes size, Plane plane, int y, int x) {
  const int pixel = y * size.out_width + x;
  return dst_at(plane.image, plane.channel, pixel, all_outputs(size), out_plane(size));
}
