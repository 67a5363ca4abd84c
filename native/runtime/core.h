// The kind of core that a thread is on, by which kernels choose among inner loops.
#pragma once

namespace convserve {

// The two in-order designs that read 64 bits a cycle have loops of their own.
enum class Core { other, cortex_a53, cortex_a55 };

#if defined(__aarch64__) && defined(__linux__)
extern constinit thread_local Core current_core;

// As it was when this thread joined the launch. All loops give the same bits, so a thread that
// has since been moved loses only time.
inline Core this_core() { return current_core; }

// CONVSERVE_ARM_CORE overrides the answer: other, cortex-a53, cortex-a55, or each in turn.
void identify_core();
#else
inline Core this_core() { return Core::other; }
inline void identify_core() {}
#endif

}  // namespace convserve
