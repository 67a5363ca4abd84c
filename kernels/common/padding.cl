// What lies beyond an image's edge.
#include "common/storage.cl"
#include "generated/padding_modes.cl"

// The row or column that stands at `at`, or -1 where the value is zero. Padding never wraps twice,
// but a ragged tile may ask for more: what it gets is in bounds.
INLINE int padded_index(int at, int size, int mode) {
  if ((uint)at < (uint)size) return at;
  if (mode == ZEROS) return -1;
  if (mode == REFLECT) at = at < 0 ? -at : 2 * (size - 1) - at;
  if (mode == CIRCULAR) at += at < 0 ? size : -size;
  return clamp(at, 0, size - 1);
}
