#include "runtime/registry.h"

namespace convserve {
namespace {

const Export* newest = nullptr;

}  // namespace

Export::Export(const Build* build, Kind kind, const char* name, const void* content)
    : build(build), kind(kind), name(name), content(content), next(newest) {
  newest = this;
}

const Export* first_export() { return newest; }

}  // namespace convserve
