# Every .cpp file outside runtime/ and opencl/ is a kernel source, compiled once for each instruction set.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64)$")
  set(default_isas portable avx2 avx512)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
  set(default_isas portable neon)
else()
  set(default_isas portable)
endif()
set(CONVSERVE_ISAS "${default_isas}" CACHE STRING
    "Instruction sets to build; portable16 runs AVX-512's tile shapes on any processor")
option(CONVSERVE_SANITIZE "Build with AddressSanitizer and UBSan" OFF)

set(flags_portable -O1)
set(flags_portable16 -O1 -Wno-psabi)
set(flags_avx2 -O2 -mavx2 -mfma -mf16c -mprfchw)
set(flags_avx512 -O2 -mavx512f -mavx512vl -mavx512bw -mavx512dq -mfma -mf16c -mprfchw)
# Scheduling before register allocation hoists loads until GCC spills the GEMM tile.
set(flags_neon -O2 $<$<CXX_COMPILER_ID:GNU>:-fno-schedule-insns>)

find_package(Threads REQUIRED)
file(GLOB runtime_sources CONFIGURE_DEPENDS runtime/*.cpp)
file(GLOB kernel_sources CONFIGURE_DEPENDS */*.cpp)
list(FILTER kernel_sources EXCLUDE REGEX "/(runtime|opencl)/[^/]*$")

add_library(native_options INTERFACE)
target_include_directories(native_options INTERFACE .)
# Only the fused multiply-adds that the source names, so that every tile rounds alike.
target_compile_options(native_options INTERFACE -ffp-contract=off ${CONVSERVE_WARNINGS})
if(CONVSERVE_SANITIZE)
  set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all)
  target_compile_options(native_options INTERFACE ${sanitizers} -g1)
  target_compile_definitions(native_options INTERFACE CONVSERVE_SANITIZE)
  target_link_options(native_options INTERFACE ${sanitizers})
endif()

nanobind_add_module(_native NOMINSIZE NOSTRIP NB_SUPPRESS_WARNINGS ${runtime_sources})
target_link_libraries(_native PRIVATE native_options Threads::Threads)

# Our own symbols carry the set in their namespace. Of an inline library function the linker
# keeps the first copy, so the sets are linked oldest first.
foreach(isa portable portable16 neon avx2 avx512)
  if(isa IN_LIST CONVSERVE_ISAS)
    string(TOUPPER ${isa} upper)
    add_library(kernels_${isa} OBJECT ${kernel_sources})
    set_target_properties(kernels_${isa} PROPERTIES CXX_VISIBILITY_PRESET hidden)
    target_compile_definitions(kernels_${isa} PRIVATE CONVSERVE_ISA=${isa} CONVSERVE_${upper})
    target_compile_options(kernels_${isa} PRIVATE ${flags_${isa}} -fno-exceptions)
    target_link_libraries(kernels_${isa} PRIVATE native_options)
    target_link_libraries(_native PRIVATE kernels_${isa})
  endif()
endforeach()

# Run only where cpu/gemm/fp16.py finds half arithmetic.
if(TARGET kernels_neon)
  target_sources(kernels_neon PRIVATE gemm/fp16/implicit.cpp)
  set_source_files_properties(gemm/fp16/implicit.cpp PROPERTIES COMPILE_OPTIONS -march=armv8.2-a+fp16)
endif()

install(TARGETS _native LIBRARY DESTINATION convserve/engine/cpu)
