nanobind_add_module(_replay NOMINSIZE
  compiler.cpp copier.cpp cuda_api.cpp feeder.cpp loader.cpp module.cpp moves.cpp opencl_api.cpp
  replay.cpp waiter.cpp)
find_package(Threads REQUIRED)
target_link_libraries(_replay PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
target_compile_options(_replay PRIVATE ${CONVSERVE_WARNINGS})
install(TARGETS _replay LIBRARY DESTINATION convserve/engine/opencl)
