// A convolution's sizes, each either an argument or compiled in.
//
// A kernel declares SIZE_PARAMETERS, which is empty or ends in a comma, and begins with
// `const Sizes size = {SIZES};`. The fields are those of `Sizes` in engine/opencl/sizes.py.
#include "common/padding.cl"
#include "generated/sizes.cl"

#define GROUP_OF(items) __attribute__((reqd_work_group_size(items, 1, 1)))
#define SMALLER(a, b) ((a) < (b) ? (a) : (b))
#define LARGER(a, b) ((a) > (b) ? (a) : (b))

INLINE int round_up(int count, int block) { return ceil_div(count, block) * block; }
INLINE int all_inputs(Sizes size) { return size.groups * size.inputs; }
INLINE int all_outputs(Sizes size) { return size.groups * size.outputs; }
INLINE int in_plane(Sizes size) { return size.height * size.width; }
INLINE int out_plane(Sizes size) { return size.out_height * size.out_width; }

// The input pixel under a tap of an output pixel, or a negative number where the value is zero.
INLINE int pixel_under(Sizes size, int y, int x, int tap_y, int tap_x) {
  y = y * size.stride_y + tap_y * size.dilation_y - size.top;
  x = x * size.stride_x + tap_x * size.dilation_x - size.left;
  y = padded_index(y, size.height, size.padding_mode);
  x = padded_index(x, size.width, size.padding_mode);
  return (y | x) < 0 ? -1 : y * size.width + x;
}

// Takes the fastest-changing digit off an index. Unsigned division is the cheaper kind.
INLINE int take(uint* index, uint count) {
  const uint digit = *index % count;
  *index /= count;
  return digit;
}
