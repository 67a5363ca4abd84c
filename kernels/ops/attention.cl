// Attention with a running softmax, so that no score is stored outside local memory.
//
// A work group takes four queries, as the lanes of a float4, and GROUP keys at a time. An item
// scores one of those keys. Then it adds up one column of the values, for its share of the keys.
// grid     (GROUP * columns / width, rows / 4, matrices); `width` is a power of two up to GROUP
// options  BIASED
#include "ops/matrices.cl"
#include "ops/team.cl"

DEFINE_COMBINE(team_max, float4, F_max)
DEFINE_COMBINE(team_sum, float4, F_add)

#define FOUR(type, m, j)                                                               \
  (float4)(LOAD(type, m, PLACE(m, down.x, j)), LOAD(type, m, PLACE(m, down.y, j)), \
           LOAD(type, m, PLACE(m, down.z, j)), LOAD(type, m, PLACE(m, down.w, j)))

kernel __attribute__((reqd_work_group_size(GROUP, 1, 1))) void attention(
    MATRICES(q, A_TYPE), MATRICES(k, B_TYPE), MATRICES(v, C_TYPE),
#if BIASED
    MATRICES(bias, D_TYPE),
#endif
    MATRICES(dst, DST_TYPE), int rows, int depth, int keys, int columns, int width,
    float scale OVERFLOW_PARAMETER) {
  local float4 board[GROUP];
  const int item = get_local_id(0), top = 4 * get_global_id(1), sharers = GROUP / width;
  const int column = get_group_id(0) * width + item % width;
  const int4 down = min(top + (int4)(0, 1, 2, 3), (int4)(rows - 1));
  const Team everyone = {0, item, 1}, same_column = {0, item / width, width};
  SELECT(q, get_global_id(2));
  SELECT(k, get_global_id(2));
  SELECT(v, get_global_id(2));
  SELECT(dst, get_global_id(2));
#if BIASED
  SELECT(bias, get_global_id(2));
#endif
  // Finite, so that keys that are all masked so far leave no NaN behind.
  float4 largest = -MAXFLOAT, total = 0.0f, sum = 0.0f;
  for (int first = 0; first < keys; first += GROUP) {
    const int key = min(first + item, keys - 1);
    float4 score = 0.0f;
    for (int d = 0; d < depth; ++d) score += FOUR(A_TYPE, q, d) * LOAD(B_TYPE, k, PLACE(k, d, key));
    score *= scale;
#if BIASED
    score += FOUR(D_TYPE, bias, key);
#endif
    const float4 before = largest;
    largest = fmax(largest, team_max(score, everyone, GROUP, board));
    const float4 power = first + item < keys ? exp(score - largest) : 0.0f;
    const float4 fading = exp(before - largest);
    total = total * fading + power;
    board[item] = power;
    barrier(CLK_LOCAL_MEM_FENCE);
    float4 part = 0.0f;
    for (int j = item / width; j < min(GROUP, keys - first); j += sharers) {
      part += board[j] * LOAD(C_TYPE, v, PLACE(v, first + j, min(column, columns - 1)));
    }
    sum = sum * fading + part;
    barrier(CLK_LOCAL_MEM_FENCE);
  }
  total = team_sum(total, everyone, GROUP, board);
  sum = team_sum(sum, same_column, sharers, board) / total;
  const float values[4] = {sum.x, sum.y, sum.z, sum.w};
  for (int i = 0; i < min(4, rows - top) && item < width && column < columns; ++i) {
    WATCH_RESULT(values[i]);
    STORE(DST_TYPE, values[i], dst, PLACE(dst, top + i, column));
  }
}
