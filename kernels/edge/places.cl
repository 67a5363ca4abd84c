// The order in which work items cover a convolution's output.
#include "common/sizes.cl"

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
INLINE Corner corner_of(Sizes size, uint tile, int rows, int columns) {
  const uint across = ceil_div(size.out_width, columns), down = ceil_div(size.out_height, rows);
  const uint row = tile / across;
  const Corner corner = {row / down, row % down * rows, tile % across * columns};
  return corner;
}
