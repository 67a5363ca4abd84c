// Notes each work item's place, to check how a driver numbers them.
//
// places   [x][y][z], each modulo the grid: the item's three ids, then its work group's
// options  HOPPER: 1 to try an instruction of sm_90a too; SM_90A: as in large/hopper.cl
kernel void work_items(global int* places, int width, int height, int depth) {
#if HOPPER
  __asm__ volatile(SM_90A "wgmma.wait_group.sync.aligned 0;\n" ::: "memory");
#endif
  const int x = get_global_id(0), y = get_global_id(1), z = get_global_id(2);
  global int* own = places + ((x % width * height + y % height) * depth + z % depth) * 6;
  vstore3((int3)(x, y, z), 0, own);
  vstore3((int3)(get_group_id(0), get_group_id(1), get_group_id(2)), 1, own);
}
