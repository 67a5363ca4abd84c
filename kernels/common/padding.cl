// What lies beyond an image's edge.
#include "common/storage.cl"
#include "generated/padding_modes.cl"

// The row or column that stands at `at`, or -1 where the value is zero. Without FAR_PADDING, an
// option, padding wraps only once. An odd-sized tile may ask for more: what it gets is in bounds.
INLINE int padded_index(int at, int size, int mode) {
  if ((uint)at < (uint)size) return at;
  if (mode == ZEROS) return -1;
  const int edge = mode == SYMMETRIC;  // whether a mirror repeats it
#if FAR_PADDING
  const int period = mode == CIRCULAR ? size : max(2 * (size - 1 + edge), 1);
  at = (at % period + period) % period;
  if (at < size) return at;
#endif
  if (mode == REFLECT || edge) at = at < 0 ? -at - edge : 2 * (size - 1) + edge - at;
  if (mode == CIRCULAR) at += at < 0 ? size : -size;
  return clamp(at, 0, size - 1);
}
