# Every .cpp file outside runtime/ and opencl/ is a kernel source, compiled once for each instruction set.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64)$")
  set(default_isas portable avx2 avx512)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
  set(default_isas portable neon)
  enable_language(ASM)
else()
  set(default_isas portable)
endif()
set(CONVSERVE_ISAS "${default_isas}" CACHE STRING
    "Instruction sets to build; portable16 runs AVX-512's tile shapes on any processor")
option(CONVSERVE_CHECKED "Assert each kernel's contract" OFF)
option(CONVSERVE_SANITIZE "A checked build with AddressSanitizer and UBSan" OFF)

# Each set's compiler flags, and the features that it needs of runtime/features.h.
set(flags_portable -O1)
set(flags_portable16 -O1 -Wno-psabi)
set(flags_avx2 -O2 -mavx2 -mfma -mf16c -mprfchw)
set(features_avx2 avx2)
set(features_avx512 avx512)
set(flags_avx512 -O2 -mavx512f -mavx512vl -mavx512bw -mavx512dq -mfma -mf16c -mprfchw)
# Scheduling before register allocation hoists loads until GCC spills the GEMM tile.
set(flags_neon -O2 $<$<CXX_COMPILER_ID:GNU>:-fno-schedule-insns>)
set(features_neon neon)

find_package(Threads REQUIRED)
file(GLOB runtime_sources CONFIGURE_DEPENDS runtime/*.cpp detect/*.cpp)
file(GLOB kernel_sources CONFIGURE_DEPENDS */*.cpp)
list(FILTER kernel_sources EXCLUDE REGEX "/(runtime|detect|opencl)/[^/]*$")

add_library(native_options INTERFACE)
target_include_directories(native_options INTERFACE .)
# Only the fused multiply-adds that the source names, so that every tile rounds alike.
target_compile_options(native_options INTERFACE -ffp-contract=off -fno-math-errno ${CONVSERVE_WARNINGS})
if(CONVSERVE_CHECKED OR CONVSERVE_SANITIZE)
  target_compile_definitions(native_options INTERFACE CONVSERVE_CHECKED)
endif()
if(CONVSERVE_SANITIZE)
  # AddressSanitizer finds what these three would, and they double the time to build.
  set(sanitizers -fsanitize=address,undefined -fno-sanitize=null,object-size,pointer-overflow
                 -fno-sanitize-recover=all)
  # At -O1, or with each check inline, the unrolled kernels take several times as long to build.
  target_compile_options(native_options INTERFACE ${sanitizers} -g1 -Og
                         $<$<CXX_COMPILER_ID:GNU>:--param=asan-instrumentation-with-call-threshold=0>)
  target_compile_definitions(native_options INTERFACE CONVSERVE_SANITIZE)
  target_link_options(native_options INTERFACE ${sanitizers})
endif()

nanobind_add_module(_native NOMINSIZE NOSTRIP NB_SUPPRESS_WARNINGS ${runtime_sources})
target_link_libraries(_native PRIVATE native_options Threads::Threads)

function(add_kernels target isa features sources)
  if(isa IN_LIST CONVSERVE_ISAS)
    string(TOUPPER ${isa} upper)
    add_library(${target} OBJECT ${sources})
    set_target_properties(${target} PROPERTIES CXX_VISIBILITY_PRESET hidden)
    target_compile_definitions(${target} PRIVATE
                               CONVSERVE_ISA=${isa} CONVSERVE_${upper} CONVSERVE_FEATURES="${features}")
    target_compile_options(${target} PRIVATE ${flags_${isa}} ${ARGN} -fno-exceptions)
    target_link_libraries(${target} PRIVATE native_options)
    target_link_libraries(_native PRIVATE ${target})
  endif()
endfunction()

# The sources in every folder named after the feature, such as gemm/fp16/, built with more flags.
# Their kernels are offered only where the processor has that feature.
function(add_extension isa feature)
  file(GLOB sources CONFIGURE_DEPENDS */${feature}/*.cpp */${feature}/*.S)
  add_kernels(kernels_${isa}_${feature} ${isa} "${features_${isa}},${feature}" "${sources}" ${ARGN})
endfunction()

# Our own symbols carry the set in their namespace. Of an inline function the linker keeps the
# first copy, so the sets are linked oldest first, and the extensions last.
foreach(isa portable portable16 neon avx2 avx512)
  add_kernels(kernels_${isa} ${isa} "${features_${isa}}" "${kernel_sources}")
endforeach()
if(neon IN_LIST CONVSERVE_ISAS)
  target_sources(kernels_neon PRIVATE gemm/in_order/tiles.S gemm/in_order/multiply.cpp)
endif()
# These are scheduled for an in-order core, which costs the others nothing.
add_extension(neon fp16 -march=armv8.2-a+fp16 -mtune=cortex-a55
              $<$<CXX_COMPILER_ID:GNU>:-fschedule-insns>)
add_extension(neon sdot -march=armv8.2-a+dotprod)
add_extension(neon i8mm -march=armv8.2-a+i8mm)
# These three name their instructions in assembly, and so need no flags.
add_extension(avx2 avx_vnni)
add_extension(avx512 avx512_vnni)
add_extension(avx512 amx)
# The same sources with those instructions spelt out in C++, to test them on any processor.
if(CONVSERVE_CHECKED OR CONVSERVE_SANITIZE)
  foreach(isa portable portable16)
    add_kernels(kernels_${isa}_stand_in ${isa} stand_in "int8/avx512_vnni/kernels.cpp;int8/amx/gemm.cpp")
  endforeach()
endif()

install(TARGETS _native LIBRARY DESTINATION convserve/engine/cpu)
