// Hopper's asynchronous instructions, through inline PTX.
//
// options  HALF; WARP_BLOCKS
//          PRODUCT_SHAPE, SUM_OPERANDS(sum), PRODUCT_REGISTERS: the parts of a wgmma that vary
#include "large/warp.cl"

// OpenCL C compiles for sm_90, which has no wgmma. So these lines are comments in the PTX, until
// engine/opencl/runtime/ptx.py retargets it to sm_90a.
#define SM_90A "//sm_90a "

INLINE uint address_of(local const void* pointer) { return (uint)(size_t)pointer; }

// An mbarrier: a phase ends when so many items have arrived, and all expected bytes.
typedef ulong Gate;

INLINE void open_gate(local Gate* gate, uint arrivals) {
  __asm__ volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(address_of(gate)), "r"(arrivals)
                   : "memory");
}

// Shows the gates that this item has opened to the engine that copies blocks.
#define PUBLISH_GATES() __asm__ volatile("fence.proxy.async;" ::: "memory")
// A barrier that warps may reach at different places in the kernel.
#define MEET() __asm__ volatile("barrier.sync 0;" ::: "memory")
// One for only so many items.
#define MEET_FIRST(items) __asm__ volatile("barrier.sync 1, %0;" ::"n"(items) : "memory")

INLINE void arrive(local Gate* gate) {
  __asm__ volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(address_of(gate)) : "memory");
}

// Until the phase of this parity has ended. On a new gate, parity 1 passes at once.
INLINE void wait_at(local Gate* gate, uint parity) {
  __asm__ volatile(
      "{ .reg .pred ended; again: mbarrier.try_wait.parity.shared.b64 ended, [%0], %1;"
      " @!ended bra again; }" ::"r"(address_of(gate)),
      "r"(parity)
      : "memory");
}

// The gate's phase lasts until these bytes have landed.
INLINE void copy_block(local uint4* to, global const uint4* from, uint bytes, local Gate* gate) {
  __asm__ volatile(
      "mbarrier.expect_tx.relaxed.cta.shared.b64 [%3], %2;"
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
          "r"(address_of(to)),
      "l"((ulong)from), "r"(bytes), "r"(address_of(gate))
      : "memory");
}

// Lane 0's value, by which the compiler knows that a warp stays together.
INLINE uint uniform_in_warp(uint value) {
  __asm__ volatile("shfl.sync.idx.b32 %0, %0, 0, 31, -1;" : "+r"(value));
  return value;
}

// Four warps give registers up, or wait for those that others gave up.
#define KEEP_REGISTERS(count) \
  __asm__ volatile(SM_90A "setmaxnreg.dec.sync.aligned.u32 %0;\n" ::"n"(count))
#define TAKE_REGISTERS(count) \
  __asm__ volatile(SM_90A "setmaxnreg.inc.sync.aligned.u32 %0;\n" ::"n"(count))

#define BEGIN_PRODUCTS() __asm__ volatile(SM_90A "wgmma.fence.sync.aligned;\n" ::: "memory")
#define END_PRODUCTS() __asm__ volatile(SM_90A "wgmma.commit_group.sync.aligned;\n" ::: "memory")
#define AWAIT_PRODUCTS(but) \
  __asm__ volatile(SM_90A "wgmma.wait_group.sync.aligned %0;\n" ::"n"(but) : "memory")
// Keeps the compiler from moving a use of the sums across a wait.
#define PIN_SUMS(sum) __asm__ volatile("" : SUM_OPERANDS(sum)::"memory")

// Four warps add their 16 pixels each times all the tile's filters, two chunks deep. The filters
// lie in local memory as [8 filters][chunk][filter]; `pixels` and `sum` are as in warp.cl.
INLINE void multiply_tile(float sum[WARP_BLOCKS][8], uint4 pixels, local const uint4* filters,
                          int slot) {
  // A descriptor counts in slots of 16 bytes: the start, and the strides of chunks and of eights.
  const uint start = address_of(filters) / 16 % (1 << 14) + (8 << 16) + slot;
  const ulong descriptor = as_ulong((uint2)(start, 16));
  __asm__ volatile(SM_90A "wgmma.mma_async.sync.aligned." PRODUCT_SHAPE " " PRODUCT_REGISTERS
#if HALF
                          ", 1, 1, 1, 0;\n"
#else
                          ", 1, 1, 1;\n"
#endif
                   : SUM_OPERANDS(sum)
                   : "r"(pixels.x), "r"(pixels.y), "r"(pixels.z), "r"(pixels.w), "l"(descriptor));
}
