// A convolution's sizes, and the order in which work items cover its output.
//
// A kernel declares GEOMETRY_PARAMETERS and starts with `const Geometry g = GEOMETRY;`.
// options  WINDOW, if defined, compiles in the fields from kernel_height to padding_mode
#include "common/padding.cl"

typedef struct {
  int images, in_channels, height, width, out_channels, out_height, out_width, groups, top, left;
  int kernel_height, kernel_width, stride_y, stride_x, dilation_y, dilation_x, padding_mode;
} Geometry;

#define GEOMETRY_PARAMETERS                                                                    \
  int images, int in_channels, int height, int width, int out_channels, int out_height,        \
      int out_width, int groups, int top, int left, int kernel_height, int kernel_width,       \
      int stride_y, int stride_x, int dilation_y, int dilation_x, int padding_mode

#ifdef WINDOW
#define FIXED_WINDOW 1
#define UNROLL_WINDOW UNROLL
#else
#define FIXED_WINDOW 0
#define UNROLL_WINDOW
#define WINDOW kernel_height, kernel_width, stride_y, stride_x, dilation_y, dilation_x, padding_mode
#endif

#define GEOMETRY                                                                               \
  {images, in_channels, height, width, out_channels, out_height, out_width, groups, top, left, \
   WINDOW}

// The input pixel under a tap of an output pixel, or a negative number where the value is zero.
INLINE int pixel_under(Geometry g, int y, int x, int tap_y, int tap_x) {
  y = padded_index(y * g.stride_y + tap_y * g.dilation_y - g.top, g.height, g.padding_mode);
  x = padded_index(x * g.stride_x + tap_x * g.dilation_x - g.left, g.width, g.padding_mode);
  return (y | x) < 0 ? -1 : y * g.width + x;
}

typedef struct {
  int tile, slab;  // of pixels and of channels; in a grid's overshoot, `tile` is past the last
} Place;

// Work goes along a strip of tiles, then through every slab of channels, then to the next strip.
// So a work group shares both inputs and weights, in a ratio that `strip` sets.
INLINE Place place_of(uint index, uint strip, uint slabs) {
  const uint run = index / strip;
  const Place place = {run / slabs * strip + index % strip, run % slabs};
  return place;
}

typedef struct {
  int image, y, x;
} Corner;

// Tiles of `rows` by `columns` output pixels, numbered row by row and image by image.
INLINE Corner corner_of(Geometry g, uint tile, int rows, int columns) {
  const uint across = ceil_div(g.out_width, columns), down = ceil_div(g.out_height, rows);
  const uint row = tile / across;
  const Corner corner = {row / down, row % down * rows, tile % across * columns};
  return corner;
}
