nanobind_add_module(_replay module.cpp replay.cpp waiter.cpp)
target_compile_options(_replay PRIVATE ${CONVSERVE_WARNINGS})
install(TARGETS _replay LIBRARY DESTINATION convserve/engine/opencl)
