// Nested loops over strided memory; engine/backend/strided.py works them out.
//
// options  LOOPS: how many. AXES(v): the parameters `int v0, int v1` and so on, outermost first
//          LIST(v): their names
#include "common/storage.cl"

typedef struct {
  int of[LOOPS];
} Axes;

#define AXES_OF(v) ((Axes){{LIST(v)}})

// The index on each axis of a step of the loops. Past their end, the first is too large.
INLINE Axes position(uint rest, Axes size) {
  Axes index;
  UNROLL for (int axis = LOOPS - 1; axis > 0; --axis) {
    index.of[axis] = rest % (uint)size.of[axis];
    rest /= (uint)size.of[axis];
  }
  index.of[0] = rest;
  return index;
}

INLINE int offset(Axes index, Axes stride) {
  int at = 0;
  UNROLL for (int axis = 0; axis < LOOPS; ++axis) at += index.of[axis] * stride.of[axis];
  return at;
}
