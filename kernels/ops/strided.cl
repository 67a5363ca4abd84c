// Copies and arithmetic over up to six strided axes, a work item to a value.
//
// An AXES argument holds one number for each axis, the outermost first.
// options  SRC_TYPE, DST_TYPE
#include "common/activation.cl"
#include "ops/arithmetic.cl"

#define AXES(v) int v##0, int v##1, int v##2, int v##3, int v##4, int v##5
#define VECTOR(v) (int8)(v##0, v##1, v##2, v##3, v##4, v##5, 0, 0)

// This work item's index on each axis. Past the end of the grid, s0 is too large.
INLINE int8 position(int8 length) {
  int8 index = 0;
  int rest = get_global_id(0);
  index.s5 = rest % length.s5, rest /= length.s5;
  index.s4 = rest % length.s4, rest /= length.s4;
  index.s3 = rest % length.s3, rest /= length.s3;
  index.s2 = rest % length.s2, rest /= length.s2;
  index.s1 = rest % length.s1, index.s0 = rest / length.s1;
  return index;
}

INLINE int offset(int8 index, int8 stride) {
  const int8 term = index * stride;
  return term.s0 + term.s1 + term.s2 + term.s3 + term.s4 + term.s5;
}

// Without `src` it writes `fill`.
kernel void strided_copy(AXES(length), global STORED(DST_TYPE)* dst, int dst_first, AXES(to),
                         global const STORED(SRC_TYPE)* src, int src_first, AXES(from), float fill) {
  const int8 index = position(VECTOR(length));
  if (index.s0 >= length0) return;
  const float x = src ? LOAD(SRC_TYPE, src, src_first + offset(index, VECTOR(from))) : fill;
  STORE(DST_TYPE, x, dst, dst_first + offset(index, VECTOR(to)));
}

kernel void strided_binary(AXES(length), global STORED(DST_TYPE)* dst,
                           global const STORED(SRC_TYPE)* left, AXES(left_step),
                           global const STORED(SRC_TYPE)* right, AXES(right_step), int kind,
                           ACTIVATION_PARAMETERS) {
  const int8 index = position(VECTOR(length));
  if (index.s0 >= length0) return;
  const float a = LOAD(SRC_TYPE, left, offset(index, VECTOR(left_step)));
  const float b = LOAD(SRC_TYPE, right, offset(index, VECTOR(right_step)));
  STORE(DST_TYPE, activate(COMBINED(kind, a, b), ACTIVATION), dst, get_global_id(0));
}
