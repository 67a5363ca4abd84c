#include "compiler.h"

#include "loader.h"

namespace convserve::opencl {

std::string binary_of(Handle context, Handle device, const char* source, const char* flags) {
  int32_t code = 0;
  const std::unique_ptr<Object, Release<clReleaseProgram>> held(
      clCreateProgramWithSource(context, 1, &source, nullptr, &code));
  check(code, "clCreateProgramWithSource");
  const Handle program = held.get();
  size_t size = 0;
  if (code = clBuildProgram(program, 1, &device, flags, nullptr, nullptr); code < 0) {
    clGetProgramBuildInfo(program, device, kBuildLog, 0, nullptr, &size);
    std::string log(size, '\0');
    clGetProgramBuildInfo(program, device, kBuildLog, size, log.data(), nullptr);
    throw DriverError("OpenCL error " + std::to_string(code) + "\n" + log);
  }
  check(clGetProgramInfo(program, kBinarySizes, sizeof size, &size, nullptr), "clGetProgramInfo");
  std::string binary(size, '\0');
  char* to = binary.data();
  check(clGetProgramInfo(program, kBinaries, sizeof to, &to, nullptr), "clGetProgramInfo");
  return binary;
}

}  // namespace convserve::opencl
