// Softmax over the middle axis of [outer][length][inner], a work item to a line.
#include "common/storage.cl"

kernel void softmax(global const float* src, global float* dst, int lines, int length, int inner) {
  const int line = get_global_id(0);
  if (line >= lines) return;
  const int first = line / inner * length * inner + line % inner;
  src += first, dst += first;

  float largest = -INFINITY;
  for (int i = 0; i < length; ++i) largest = fmax(largest, src[i * inner]);
  float sum = 0.0f, lost = 0.0f;  // compensated, since a line may be millions long
  for (int i = 0; i < length; ++i) {
    const float term = exp(src[i * inner] - largest) - lost, total = sum + term;
    lost = (total - sum) - term, sum = total;
  }
  for (int i = 0; i < length; ++i) dst[i * inner] = exp(src[i * inner] - largest) / sum;
}
