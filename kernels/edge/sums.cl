// A work item's running sums, kept accurate however long they grow.
//
// Multiply-adds go to `part`. With RUN, every so many steps move it into a float `total`.
// before   SUMS: how many; WIDE(type): the type of one, such as type##4
// options  HALF: 1 for half arithmetic; RUN: steps between moves, or 0 for none
#include "common/storage.cl"

#if HALF
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
typedef half real;
typedef WIDE(half) part_t;
#else
typedef float real;
typedef WIDE(float) part_t;
#endif
typedef WIDE(float) total_t;

typedef struct {
  part_t part[SUMS];
  total_t total[SUMS];
  int steps;
} Sums;

INLINE void clear_sums(Sums* sums) {
  UNROLL for (int i = 0; i < SUMS; ++i) {
    sums->part[i] = 0;
    sums->total[i] = 0;
  }
  sums->steps = 0;
}

INLINE total_t sum_of(const Sums* sums, int i) {
  const total_t part = WIDE(convert_float)(sums->part[i]);
  return RUN ? sums->total[i] + part : part;
}

INLINE void end_step(Sums* sums) {
  if (!RUN || ++sums->steps < RUN) return;
  sums->steps = 0;
  UNROLL for (int i = 0; i < SUMS; ++i) {
    const total_t total = sum_of(sums, i);
#if HALF
    sums->part[i] = 0;
#else
    // What the addition rounded off starts the next run. Beside an infinity it would be NaN.
    const total_t lost = sums->part[i] - (total - sums->total[i]);
    sums->part[i] = fabs(total) < INFINITY ? lost : (total_t)0.0f;
#endif
    sums->total[i] = total;
  }
}
