// A convolution's sizes, each either an argument or compiled in.
//
// A kernel declares SIZE_PARAMETERS, which is empty or ends in a comma, and begins with
// `const Sizes size = {SIZES};`.
// options  SIZE_PARAMETERS; SIZES: for each field in order, its parameter's name or a number
#include "common/storage.cl"

typedef struct {
  int images, height, width, out_height, out_width, top, left;
  int groups, inputs, outputs;  // channels are those of one group
  int kernel_y, kernel_x, stride_y, stride_x, dilation_y, dilation_x, padding_mode;
} Sizes;

#define GROUP_OF(items) __attribute__((reqd_work_group_size(items, 1, 1)))
#define SMALLER(a, b) ((a) < (b) ? (a) : (b))
#define LARGER(a, b) ((a) > (b) ? (a) : (b))

// Takes the fastest-changing digit off an index. Unsigned division is the cheaper kind.
INLINE int take(uint* index, uint count) {
  const uint digit = *index % count;
  *index /= count;
  return digit;
}
