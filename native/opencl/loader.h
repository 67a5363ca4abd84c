// The few OpenCL calls that replay needs.
//
// They are found by name in the ICD loader that pyopencl uses, which made the handles. So a build
// needs neither OpenCL's headers nor a loader to link against.
#pragma once

#include <atomic>

#include "api.h"

namespace convserve::opencl {

constexpr uint64_t kMemReadWrite = 1 << 0, kMemReadOnly = 1 << 2, kMemUseHostPtr = 1 << 3;
constexpr uint64_t kMapRead = 1 << 0;
constexpr uint32_t kDeviceUuid = 0x106A;
constexpr uint32_t kBinarySizes = 0x1165, kBinaries = 0x1166, kBuildLog = 0x1183;
constexpr uint32_t kEventStatus = 0x11D3, kProfilingStart = 0x1282, kProfilingEnd = 0x1283;

inline void check(int32_t code, const char* what) {
  if (code < 0)
    throw DriverError(std::string(what) + " failed with OpenCL error " + std::to_string(code));
}

// `library` is the path of a loaded library that links against the loader.
void use_loader_of(const char* library);
void* loader_function(const char* name);

template <class Result, class... Parameters>
struct Function {
  const char* name;
  std::atomic<void*> address{nullptr};

  Result operator()(Parameters... arguments) {
    if (!address) address = loader_function(name);
    return reinterpret_cast<Result (*)(Parameters...)>(address.load())(arguments...);
  }
};

// An enqueue begins with its queue, and ends with the events to wait for and the one it makes.
template <class... Parameters>
using Enqueue = Function<int32_t, Handle, Parameters..., uint32_t, const Handle*, Handle*>;
using GetInfo = Function<int32_t, Handle, uint32_t, size_t, void*, size_t*>;

#define DECLARE(name, ...) \
  inline __VA_ARGS__ name { #name }
DECLARE(clCreateBuffer, Function<Handle, Handle, uint64_t, size_t, void*, int32_t*>);
DECLARE(clReleaseMemObject, Function<int32_t, Handle>);
DECLARE(clSetKernelArg, Function<int32_t, Handle, uint32_t, size_t, const void*>);
DECLARE(clWaitForEvents, Function<int32_t, uint32_t, const Handle*>);
DECLARE(clCreateProgramWithSource,
        Function<Handle, Handle, uint32_t, const char**, const size_t*, int32_t*>);
DECLARE(clBuildProgram,
        Function<int32_t, Handle, uint32_t, const Handle*, const char*, void*, void*>);
DECLARE(clGetProgramInfo, GetInfo);
DECLARE(clGetProgramBuildInfo, Function<int32_t, Handle, Handle, uint32_t, size_t, void*, size_t*>);
DECLARE(clReleaseProgram, Function<int32_t, Handle>);
DECLARE(clGetDeviceInfo, GetInfo);
DECLARE(clGetEventInfo, GetInfo);
DECLARE(clGetEventProfilingInfo, GetInfo);
DECLARE(clRetainEvent, Function<int32_t, Handle>);
DECLARE(clReleaseEvent, Function<int32_t, Handle>);
DECLARE(clFlush, Function<int32_t, Handle>);
DECLARE(clFinish, Function<int32_t, Handle>);
DECLARE(clEnqueueReadBuffer, Enqueue<Handle, uint32_t, size_t, size_t, void*>);
DECLARE(clEnqueueWriteBuffer, Enqueue<Handle, uint32_t, size_t, size_t, const void*>);
DECLARE(clEnqueueMapBuffer, Function<void*, Handle, Handle, uint32_t, uint64_t, size_t, size_t,
                                     uint32_t, const Handle*, Handle*, int32_t*>);
DECLARE(clEnqueueUnmapMemObject, Enqueue<Handle, void*>);
DECLARE(clEnqueueNDRangeKernel,
        Enqueue<Handle, uint32_t, const size_t*, const size_t*, const size_t*>);
DECLARE(clGetExtensionFunctionAddressForPlatform, Function<void*, Handle, const char*>);
#undef DECLARE

// clImportMemoryARM: context, flags, properties, memory, size and the error code.
using ImportMemory = Handle (*)(Handle, uint64_t, const intptr_t*, void*, size_t, int32_t*);

template <auto& release>
struct Release {
  void operator()(Handle object) const { release(object); }
};
using Buffer = std::unique_ptr<Object, Release<clReleaseMemObject>>;

}  // namespace convserve::opencl
