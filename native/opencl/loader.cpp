#include "loader.h"

#include <dlfcn.h>

namespace convserve::opencl {
namespace {

void* loader_user = nullptr;

}  // namespace

void use_loader_of(const char* library) {
  loader_user = dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
  if (!loader_user) throw DriverError(std::string(library) + " is not loaded");
}

// dlsym also searches the libraries that its handle depends on.
void* loader_function(const char* name) {
  if (void* address = dlsym(loader_user, name)) return address;
  throw DriverError(std::string("the OpenCL loader has no ") + name);
}

}  // namespace convserve::opencl
