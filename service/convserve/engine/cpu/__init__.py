"""The CPU back end: one module for each algorithm, over the kernels in native/."""
