// The few OpenCL calls that replay needs, with no headers and no loader.
//
// Under cl_khr_icd every handle begins with a pointer to its driver's table of functions, whose
// order the extension fixes. So this works with whichever loader made the handles.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string>

namespace convserve::opencl {

struct Object {
  void* const* functions;
};
using Handle = Object*;

constexpr uint64_t kMemReadWrite = 1 << 0, kMemReadOnly = 1 << 2, kMemUseHostPtr = 1 << 3;
constexpr uint64_t kMapRead = 1 << 0;
constexpr uint32_t kEventStatus = 0x11D3, kProfilingStart = 0x1282, kProfilingEnd = 0x1283;

struct DriverError : std::runtime_error {
  DriverError(const std::string& what, int32_t code)
      : std::runtime_error(what + " failed with OpenCL error " + std::to_string(code)) {}
};

inline void check(int32_t code, const char* what) {
  if (code < 0) throw DriverError(what, code);
}

template <int Position, class Result, class... Parameters>
struct Function {
  Result operator()(Handle object, Parameters... arguments) const {
    using Pointer = Result (*)(Handle, Parameters...);
    return reinterpret_cast<Pointer>(object->functions[Position])(object, arguments...);
  }
};

// An enqueue ends with a list of events to wait for, and the event that it makes.
template <int Position, class... Parameters>
using Enqueue = Function<Position, int32_t, Parameters..., uint32_t, const Handle*, Handle*>;
template <int Position>
using GetInfo = Function<Position, int32_t, uint32_t, size_t, void*, size_t*>;

inline constexpr Function<14, Handle, uint64_t, size_t, void*, int32_t*> clCreateBuffer;
inline constexpr Function<18, int32_t> clReleaseMemObject;
inline constexpr Function<38, int32_t, uint32_t, size_t, const void*> clSetKernelArg;
inline constexpr GetInfo<42> clGetEventInfo;
inline constexpr Function<44, int32_t> clReleaseEvent;
inline constexpr GetInfo<45> clGetEventProfilingInfo;
inline constexpr Function<46, int32_t> clFlush;
inline constexpr Function<47, int32_t> clFinish;
inline constexpr Enqueue<48, Handle, uint32_t, size_t, size_t, void*> clEnqueueReadBuffer;
inline constexpr Enqueue<49, Handle, uint32_t, size_t, size_t, const void*> clEnqueueWriteBuffer;
inline constexpr Function<56, void*, Handle, uint32_t, uint64_t, size_t, size_t, uint32_t,
                          const Handle*, Handle*, int32_t*>
    clEnqueueMapBuffer;
inline constexpr Enqueue<58, Handle, void*> clEnqueueUnmapMemObject;
inline constexpr Enqueue<59, Handle, uint32_t, const size_t*, const size_t*, const size_t*>
    clEnqueueNDRangeKernel;
inline constexpr Function<107, void*, const char*> clGetExtensionFunctionAddressForPlatform;

// clImportMemoryARM: context, flags, properties, memory, size and the error code.
using ImportMemory = Handle (*)(Handle, uint64_t, const intptr_t*, void*, size_t, int32_t*);

inline int32_t clWaitForEvent(Handle event) {
  return reinterpret_cast<int32_t (*)(uint32_t, const Handle*)>(event->functions[41])(1, &event);
}

template <auto& release>
struct Release {
  void operator()(Handle object) const { release(object); }
};
using Event = std::unique_ptr<Object, Release<clReleaseEvent>>;
using Buffer = std::unique_ptr<Object, Release<clReleaseMemObject>>;

}  // namespace convserve::opencl
