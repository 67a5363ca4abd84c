// From exact sums to codes. No step is fused with another, so every device gives the same bits.
//
// options  MAPPED: 1 if results pass through the table
#include "common/storage.cl"

#pragma OPENCL FP_CONTRACT OFF

// ir/problems/quantised.py says what these are.
typedef struct {
  int zeros[2], out_zero;
  float factors[2];
  uchar table[256];
} Coding;

// Where an item lies: x for the image, y the channel, z the row and w the column.
#define STRIDES(v) int v##_image, int v##_channel, int v##_row, int v##_column
#define STRIDES_OF(v) (int4)(v##_image, v##_channel, v##_row, v##_column)

INLINE int item_at(int4 strides, int image, int channel, int row, int column) {
  return image * strides.x + channel * strides.y + row * strides.z + column * strides.w;
}

INLINE uchar4 looked_up(uchar4 v, global const Coding* coding) {
  global const uchar* table = coding->table;
  return MAPPED ? (uchar4)(table[v.x], table[v.y], table[v.z], table[v.w]) : v;
}

// `steps` counts from the result's zero point.
INLINE uchar4 to_codes(float4 steps, global const Coding* coding) {
  const int4 whole = convert_int4(rint(clamp(steps, -256.0f, 256.0f)));
  return looked_up(convert_uchar4(clamp(whole + coding->out_zero, 0, 255)), coding);
}

// Up to four codes, `step` apart. Those past `count` repeat the last.
INLINE uchar4 gather_codes(global const uchar* p, int step, int count) {
  const int4 at = min((int4)(0, 1, 2, 3), (int4)(count - 1)) * step;
  return (uchar4)(p[0], p[at.y], p[at.z], p[at.w]);
}

#define SCATTER(value, p, step, count)        \
  do {                                        \
    (p)[0] = (value).x;                       \
    if ((count) > 1) (p)[step] = (value).y;   \
    if ((count) > 2) (p)[2 * step] = (value).z; \
    if ((count) > 3) (p)[3 * step] = (value).w; \
  } while (0)
