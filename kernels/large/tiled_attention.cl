// Attention for discrete cards. A work item holds one query and its result in registers.
//
// Keys and values pass through local memory, KEYS at a time, where a warp's items all read the same
// one. With few queries, PARTS items share each one's keys and join their results at the end.
//
// grid     (ITEMS * query tiles, matrices)
// options  ITEMS; PARTS; KEYS; DEPTH: of a query; COLUMNS: of a value; BIASED
#include "common/functions.cl"
#include "ops/matrices.cl"

#define QUERIES (ITEMS / PARTS)
#define DEPTH_FOURS ((DEPTH + 3) / 4)
#define COLUMN_FOURS ((COLUMNS + 3) / 4)
// A key's row is odd, so that items with neighbouring keys miss each other's banks.
#define KEY_ROW (DEPTH_FOURS | 1)
#define VALUE_ROW (COLUMN_FOURS | 1)
#define TILE_FOURS (KEYS * (KEY_ROW + VALUE_ROW))
#define JOIN_FOURS ((PARTS - 1) * QUERIES * (COLUMN_FOURS + 1))
#define RUN 8  // keys scored before the sums are rescaled

// Fills `tile` by key, with zeros past the ends. Neighbouring items read neighbours, and no load
// is behind a branch, so that all are under way together.
#define STAGE(tile, ROW, FOURS, length, type, m, key_step, step)                              \
  UNROLL for (int done = 0; done < KEYS * FOURS; done += ITEMS) {                             \
    const int at = min(done + item, KEYS * FOURS - 1);                                        \
    const int key = step == 1 ? at / FOURS : at % KEYS;                                       \
    const int four = step == 1 ? at % FOURS : at / KEYS;                                      \
    const int4 places = 4 * four + (int4)(0, 1, 2, 3);                                        \
    const int4 from = min(first + key, keys - 1) * key_step + min(places, length - 1) * step; \
    const float4 loaded = (float4)(LOAD(type, m, from.x), LOAD(type, m, from.y),              \
                                   LOAD(type, m, from.z), LOAD(type, m, from.w));             \
    const int4 real = places < (first + key < keys ? length : 0);                             \
    if (done + item == at)                                                                    \
      tile[key * ROW + four] = real ? loaded : 0.0f;                                          \
  }

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void tiled_attention(
    MATRICES(q, A_TYPE), MATRICES(k, B_TYPE), MATRICES(v, C_TYPE),
#if BIASED
    MATRICES(bias, D_TYPE),
#endif
    MATRICES(dst, DST_TYPE), int rows, int keys, float scale OVERFLOW_PARAMETER) {
  local float4 shared[TILE_FOURS > JOIN_FOURS ? TILE_FOURS : JOIN_FOURS];
  local float4 *key_tile = shared, *value_tile = shared + KEYS * KEY_ROW;
  const int item = get_local_id(0), part = item / QUERIES;
  const int own_row = get_group_id(0) * QUERIES + item % QUERIES, row = min(own_row, rows - 1);
  SELECT(q, get_global_id(1));
  SELECT(k, get_global_id(1));
  SELECT(v, get_global_id(1));
  SELECT(dst, get_global_id(1));
#if BIASED
  SELECT(bias, get_global_id(1));
#endif
  float4 query[DEPTH_FOURS], sums[COLUMN_FOURS];
#define QUERY(d) (d < DEPTH ? LOAD(A_TYPE, q, PLACE(q, row, d)) : 0.0f)
  UNROLL for (int d = 0; d < DEPTH; d += 4)
    query[d / 4] = (float4)(QUERY(d), QUERY(d + 1), QUERY(d + 2), QUERY(d + 3));
  UNROLL for (int c = 0; c < COLUMN_FOURS; ++c) sums[c] = 0.0f;
  // Finite, so that keys that are all masked so far leave no NaN behind.
  float largest = -MAXFLOAT, total = 0.0f;

  for (int first = 0; first < keys; first += KEYS) {
    STAGE(key_tile, KEY_ROW, DEPTH_FOURS, DEPTH, B_TYPE, k, k_column, k_row)
    STAGE(value_tile, VALUE_ROW, COLUMN_FOURS, COLUMNS, C_TYPE, v, v_row, v_column)
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int key = part * RUN; key < min(KEYS, keys - first); key += PARTS * RUN) {
      float scores[RUN];
      const float before = largest;
      UNROLL for (int j = 0; j < RUN; ++j) {
        float score = 0.0f;
        UNROLL for (int d = 0; d < DEPTH_FOURS; ++d) {
          const float4 a = query[d], b = key_tile[(key + j) * KEY_ROW + d];
          score = fma(a.w, b.w, fma(a.z, b.z, fma(a.y, b.y, fma(a.x, b.x, score))));
        }
        score *= scale;
#if BIASED
        score += LOAD(D_TYPE, bias, PLACE(bias, row, min(first + key + j, keys - 1)));
#endif
        scores[j] = first + key + j < keys ? score : -INFINITY;
        largest = fmax(largest, scores[j]);
      }
      const float fading = EXP(before - largest);
      total *= fading;
      UNROLL for (int c = 0; c < COLUMN_FOURS; ++c) sums[c] *= fading;
      UNROLL for (int j = 0; j < RUN; ++j) {
        const float power = EXP(scores[j] - largest);
        total += power;
        UNROLL for (int c = 0; c < COLUMN_FOURS; ++c)
          sums[c] += power * value_tile[(key + j) * VALUE_ROW + c];
      }
    }
    barrier(CLK_LOCAL_MEM_FENCE);
  }

#define SHARE(part, c) shared[((part - 1) * (COLUMN_FOURS + 1) + c) * QUERIES + item % QUERIES]
  if (part) {
    UNROLL for (int c = 0; c < COLUMN_FOURS; ++c) SHARE(part, c) = sums[c];
    SHARE(part, COLUMN_FOURS) = (float4)(largest, total, 0.0f, 0.0f);
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  if (part || own_row >= rows) return;
  for (int other = 1; other < PARTS; ++other) {
    const float2 theirs = SHARE(other, COLUMN_FOURS).xy;
    const float both = fmax(largest, theirs.x);
    const float ours_fade = EXP(largest - both), theirs_fade = EXP(theirs.x - both);
    largest = both, total = total * ours_fade + theirs.y * theirs_fade;
    UNROLL for (int c = 0; c < COLUMN_FOURS; ++c)
      sums[c] = sums[c] * ours_fade + SHARE(other, c) * theirs_fade;
  }
  UNROLL for (int c = 0; c < COLUMNS; ++c) {
    const float4 four = sums[c / 4];
    const float sum = c % 4 == 0 ? four.x : c % 4 == 1 ? four.y : c % 4 == 2 ? four.z : four.w;
    WATCH_RESULT(sum / total);
    STORE(DST_TYPE, sum / total, dst, PLACE(dst, row, c));
  }
}
