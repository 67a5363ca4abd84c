// The ceilings of one core: multiply-adds on registers, and bytes through memory.
#include <stddef.h>

#if defined(__AVX512F__)
enum { lanes = 16, chains = 24 };
#elif defined(__AVX__)
enum { lanes = 8, chains = 12 };
#elif defined(__aarch64__)
enum { lanes = 4, chains = 24 };
#else
enum { lanes = 4, chains = 12 };
#endif

typedef float Vec __attribute__((vector_size(4 * lanes), aligned(4)));

// Returns the number of operations. `state` holds 1024 floats, and keeps the sums alive.
double multiply_add(long steps, Vec* state) {
  Vec sum[chains];
  const Vec factor = state[chains];
  for (int i = 0; i < chains; ++i) sum[i] = state[i];
  for (long step = 0; step < steps; ++step) {
#pragma GCC unroll 32
    for (int i = 0; i < chains; ++i) sum[i] += sum[i] * factor;
  }
  for (int i = 0; i < chains; ++i) state[i] = sum[i];
  return 2.0 * lanes * chains * steps;
}

// The addition keeps the compiler from calling memcpy, whose stores may bypass the caches.
void stream(const Vec* source, Vec* target, size_t floats, long repeats) {
  for (; repeats > 0; --repeats)
    for (size_t i = 0; i < floats / lanes; ++i) target[i] = source[i] + 1.0f;
}
