// Gathers, scatters and top-k along the middle axis of [outer][size][inner].
//
// options  ITEM, INDEX: the C types of the data and of the indices
//          COMBINE: a macro of functions.cl that joins a put's update to the old value, if any
#include "common/functions.cl"

#define INDEXED                                                                                 \
  global const ITEM *src, global ITEM *dst, global const INDEX *indices, int index_outer,       \
      int index_count, int index_inner, int outer, int size, int count, int inner

// The item of the indexed tensor that (o, n, i) stands for.
#define PLACE(o, n, i) \
  ((o * size + within(indices[o * index_outer + n * index_count + i * index_inner], size)) * inner + i)

INLINE int within(long index, long size) { return clamp(index < 0 ? index + size : index, 0L, size - 1); }

kernel void take(INDEXED) {
  const int at = get_global_id(0), i = at % inner, n = at / inner % count, o = at / inner / count;
  if (o < outer) dst[at] = src[PLACE(o, n, i)];
}

// `dst` holds the data already. One item makes all the updates that may meet, in their order.
kernel void put(INDEXED) {
  const int i = get_global_id(0) % inner, o = get_global_id(0) / inner;
  for (int n = 0; n < count && o < outer; ++n) {
    const int at = PLACE(o, n, i);
    const ITEM old = dst[at], update = src[(o * count + n) * inner + i];
#ifdef COMBINE
    dst[at] = COMBINE(ITEM, old, update, 0);
#else
    dst[at] = update;
#endif
  }
}

// Whether x, at place i, comes before y at place j. A NaN is the largest.
INLINE bool precedes(ITEM x, int i, ITEM y, int j, int largest, int prefers_last) {
  if (x == y || (x != x && y != y)) return prefers_last ? i > j : i < j;
  return (x > y || x != x) == largest;
}

#define RANKED \
  global const ITEM *src, global long *dst, int outer, int size, int inner, int largest, int prefers_last

kernel void best(RANKED) {
  const int line = get_global_id(0);
  if (line >= outer * inner) return;
  src += line / inner * size * inner + line % inner;
  int found = 0;
  for (int at = 1; at < size; ++at) {
    if (precedes(src[at * inner], at, src[found * inner], found, largest, prefers_last)) found = at;
  }
  dst[line] = found;
}

// An item counts the values that come before its own, and gives up at k. It meets them `leap`
// apart, so that it soon does in a sorted line too.
kernel void top_k(RANKED, int k, int leap) {
  const int id = get_global_id(0), i = id % inner, own = id / inner % size, o = id / inner / size;
  if (o >= outer) return;
  src += o * size * inner + i;
  const ITEM x = src[own * inner];
  int rank = 0;
  for (int left = size, at = 0; left && rank < k; --left) {
    rank += precedes(src[at * inner], at, x, own, largest, prefers_last);
    at += at < size - leap ? leap : leap - size;
  }
  if (rank < k) dst[(o * k + rank) * inner + i] = own;
}
