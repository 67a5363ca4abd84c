"""The OpenCL back end: its runtime, and one module for each algorithm."""

import os

# pyopencl's cache unpickles files and waits on stale locks. It reads this when first imported.
os.environ["PYOPENCL_NO_CACHE"] = "1"
# Or PoCL compiles each kernel a second time at its first launch, which is on a worker.
os.environ.setdefault("POCL_WORK_GROUP_SPECIALIZATION", "0")
