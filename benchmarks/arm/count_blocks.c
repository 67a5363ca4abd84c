// A qemu plugin that counts how often each translated block runs. guest.py drives it.
//
// The guest signals with umask(). At each STOP the counts replace the content of $BLOCK_COUNTS,
// as lines of "address instructions count".
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

// The part of qemu-plugin.h that is used. Packages of qemu do not all ship the header.
typedef uint64_t Plugin;
typedef const void* Translation;
size_t qemu_plugin_tb_n_insns(Translation);
uint64_t qemu_plugin_tb_vaddr(Translation);
void qemu_plugin_reset(Plugin, void (*)(Plugin));
void qemu_plugin_register_vcpu_tb_trans_cb(Plugin, void (*)(Plugin, Translation));
void qemu_plugin_register_vcpu_tb_exec_cb(Translation, void (*)(unsigned, void*), int, void*);
void qemu_plugin_register_vcpu_syscall_cb(Plugin, void (*)(Plugin, unsigned, int64_t, uint64_t));

int qemu_plugin_version = 4;

enum { UMASK = 166, ATTACH = 0770, START = 0771, STOP = 0772 };

typedef struct Block {
  uint64_t address, length, count;
  struct Block* older;
} Block;

static Block* newest;

static void on_run(unsigned thread, void* block) { ++((Block*)block)->count; }

static void on_translation(Plugin plugin, Translation code) {
  Block* block = malloc(sizeof *block);
  *block = (Block){qemu_plugin_tb_vaddr(code), qemu_plugin_tb_n_insns(code), 0, NULL};
  block->older = __atomic_exchange_n(&newest, block, __ATOMIC_ACQ_REL);
  qemu_plugin_register_vcpu_tb_exec_cb(code, on_run, 0, block);
}

static void write_counts(void) {
  FILE* file = fopen(getenv("BLOCK_COUNTS"), "w");
  for (Block* it = newest; it; it = it->older) {
    if (it->count) {
      fprintf(file, "%" PRIu64 " %" PRIu64 " %" PRIu64 "\n", it->address, it->length, it->count);
    }
  }
  fclose(file);
}

static void attach(Plugin plugin);

static void on_syscall(Plugin plugin, unsigned thread, int64_t number, uint64_t argument) {
  if (number != UMASK) return;
  // A reset has all code translated again. Until then the guest runs at full speed.
  if (argument == ATTACH) qemu_plugin_reset(plugin, attach);
  if (argument == STOP) write_counts();
  for (Block* it = newest; argument == START && it; it = it->older) it->count = 0;
}

static void attach(Plugin plugin) {
  qemu_plugin_register_vcpu_tb_trans_cb(plugin, on_translation);
  qemu_plugin_register_vcpu_syscall_cb(plugin, on_syscall);
}

int qemu_plugin_install(Plugin plugin, const void* info, int argc, char** argv) {
  qemu_plugin_register_vcpu_syscall_cb(plugin, on_syscall);
  return 0;
}
