// The product of two computed batches of matrices. A work item makes 4 x 4 outputs.
//
// Its columns are spread out, so that neighbouring items read and write neighbours.
// grid     (columns / 4, rows / 4, matrices)
// options  CODED: 1 if it reads codes, and 2 if it also writes them
#ifndef DST_TYPE
#define DST_TYPE C_TYPE
#endif
#include "ops/matrices.cl"

#if CODED
#include "int8/coding.cl"
#define SCALING global const Coding* coding
#define ZERO(operand) coding->zeros[operand]
#define AS_TOTAL convert_int4  // a block's sum is a whole float, and exact
typedef int4 total_t;
#else
#define SCALING float scale
#define ZERO(operand) 0.0f
#define AS_TOTAL
typedef float4 total_t;
#endif

kernel void matmul(MATRICES(a, A_TYPE), MATRICES(b, B_TYPE), MATRICES(c, C_TYPE), int rows,
                   int depth, int columns, int matrices, SCALING OVERFLOW_PARAMETER) {
  const int spread = ceil_div(columns, 4), top = 4 * get_global_id(1), left = get_global_id(0);
  if (left >= spread || top >= rows || get_global_id(2) >= matrices) return;
  SELECT(a, get_global_id(2));
  SELECT(b, get_global_id(2));
  SELECT(c, get_global_id(2));
  const int4 across = min(left + (int4)(0, 1, 2, 3) * spread, (int4)(columns - 1));
  total_t total[4] = {0, 0, 0, 0};
  for (int k = 0; k < depth;) {
    float4 block[4] = {0.0f, 0.0f, 0.0f, 0.0f};  // so that no running sum is long
    for (const int end = min(depth, k + 256); k < end; ++k) {
#define B(lane) LOAD(B_TYPE, b, PLACE(b, k, across.lane))
      const float4 right = (float4)(B(x), B(y), B(z), B(w)) - (float)ZERO(1);
      UNROLL for (int i = 0; i < 4; ++i) {
        block[i] += (LOAD(A_TYPE, a, PLACE(a, min(top + i, rows - 1), k)) - ZERO(0)) * right;
      }
    }
    UNROLL for (int i = 0; i < 4; ++i) total[i] += AS_TOTAL(block[i]);
  }
#if CODED
  const float scale = coding->factors[0];
#endif
  UNROLL for (int i = 0; i < 4; ++i) {
    float4 row = convert_float4(total[i]) * scale;
#if CODED == 2
    row = convert_float4(to_codes(row, coding));
#endif
    const float values[4] = {row.x, row.y, row.z, row.w};
    UNROLL for (int j = 0; j < 4; ++j) {
      const int column = left + j * spread;
      if (top + i < rows && column < columns) {
        WATCH_RESULT(values[j]);
        STORE(C_TYPE, values[j], c, PLACE(c, top + i, column));
      }
    }
  }
}
