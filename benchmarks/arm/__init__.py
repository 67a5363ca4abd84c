"""Cycles on an Arm core, modelled on any machine: qemu counts the code, and llvm-mca prices it."""
