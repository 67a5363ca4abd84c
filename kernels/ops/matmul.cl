// The product of two computed batches of matrices. A work item makes 4 x 4 outputs.
//
// Its columns are spread out, so that neighbouring items read and write neighbours.
// grid  (columns / 4, rows / 4, matrices)
#ifndef DST_TYPE
#define DST_TYPE C_TYPE
#endif
#include "ops/matrices.cl"

kernel void matmul(MATRICES(a, A_TYPE), MATRICES(b, B_TYPE), MATRICES(c, C_TYPE), int rows,
                   int depth, int columns, int matrices, float scale OVERFLOW_PARAMETER) {
  const int spread = ceil_div(columns, 4), top = 4 * get_global_id(1), left = get_global_id(0);
  if (left >= spread || top >= rows || get_global_id(2) >= matrices) return;
  SELECT(a, get_global_id(2));
  SELECT(b, get_global_id(2));
  SELECT(c, get_global_id(2));
  const int4 across = min(left + (int4)(0, 1, 2, 3) * spread, (int4)(columns - 1));
  float4 total[4] = {0.0f, 0.0f, 0.0f, 0.0f};
  for (int k = 0; k < depth;) {
    float4 block[4] = {0.0f, 0.0f, 0.0f, 0.0f};  // so that no running sum is long
    for (const int end = min(depth, k + 256); k < end; ++k) {
#define B(lane) LOAD(B_TYPE, b, PLACE(b, k, across.lane))
      const float4 right = (float4)(B(x), B(y), B(z), B(w));
      UNROLL for (int i = 0; i < 4; ++i) {
        block[i] += LOAD(A_TYPE, a, PLACE(a, min(top + i, rows - 1), k)) * right;
      }
    }
    UNROLL for (int i = 0; i < 4; ++i) total[i] += block[i];
  }
  UNROLL for (int i = 0; i < 4; ++i) {
    const float values[4] = {total[i].x, total[i].y, total[i].z, total[i].w};
    UNROLL for (int j = 0; j < 4; ++j) {
      const int column = left + j * spread;
      if (top + i < rows && column < columns) {
        WATCH_RESULT(values[j] * scale);
        STORE(C_TYPE, values[j] * scale, c, PLACE(c, top + i, column));
      }
    }
  }
}
