// In every program. A long launch runs as slices of its grid, each with a global offset.

// OpenCL adds that offset to get_global_id alone.
#define get_group_id(axis) \
  ((uint)get_group_id(axis) + (uint)get_global_offset(axis) / (uint)get_local_size(axis))

// These would give a slice's size, so a kernel that calls them must not build.
#define get_global_size pass_the_size_as_an_argument
#define get_num_groups pass_the_size_as_an_argument
