// kernels/large/hopper.cl on emulated_warp.cl, following the layouts in the PTX manual.
//
// Items of a CPU runtime cannot wait for each other. So nothing waits here, and the test has all
// fetching end before the multiplying begins, with a ring that holds every stage.
#include "large/warp.cl"

typedef ulong Gate;
#define open_gate(...)
#define PUBLISH_GATES()
#define MEET() (void)0
#define MEET_FIRST(items)
#define arrive(...) (void)0
#define wait_at(...) (void)0
#define uniform_in_warp(value) (value)
#define KEEP_REGISTERS(count)
#define TAKE_REGISTERS(count)
#define BEGIN_PRODUCTS()
#define END_PRODUCTS()
#define AWAIT_PRODUCTS(but) (void)0
#define PIN_SUMS(sum) (void)0

INLINE void copy_block(local uint4* to, global const uint4* from, uint bytes, local Gate* gate) {
  for (uint slot = 0; slot < bytes / 16; ++slot) to[slot] = from[slot];
}

INLINE void multiply_tile(float sum[WARP_BLOCKS][8], uint4 pixels, local const uint4* filters,
                          int slot) {
  local const uint* words = (local const uint*)(filters + slot) + get_sub_group_local_id();
  UNROLL for (int eight = 0; eight < 2 * WARP_BLOCKS; ++eight) {
    const uint2 own = (uint2)(words[64 * eight], words[64 * eight + 32]);
    multiply_matrices(sum[eight / 2] + eight % 2 * 4, pixels, own);
  }
}
