// A kernel's arguments as Python sees them: structs are dicts, arrays lists, and fields their type.
#pragma once

#include <nanobind/nanobind.h>

#include <stdexcept>
#include <vector>

#include "runtime/registry.h"

namespace convserve {

class PythonSchema final : public Schema {
 public:
  static nanobind::object of(const Kernel& kernel) {
    const std::vector<Int> arguments(kernel.argument_bytes / sizeof(Int));
    PythonSchema schema(arguments.data());
    kernel.describe(arguments.data(), schema);
    schema.expect_next(arguments.data() + arguments.size());
    return schema.open_.back().items[0];
  }

  void open_struct(const char* names) override { open_.push_back({names, {}}); }
  void open_array() override { open_.push_back({nullptr, {}}); }

  void close() override {
    const Level level = open_.back();
    open_.pop_back();
    if (!level.names) return open_.back().items.append(level.items);
    const nanobind::object names = nanobind::str(level.names).attr("split")(", ");
    nanobind::dict fields;
    for (std::size_t i = 0; i < level.items.size(); ++i) fields[names[i]] = level.items[i];
    open_.back().items.append(fields);
  }

  void field(const void* address, const char* type) override {
    expect_next(address);
    ++next_;
    open_.back().items.append(type);
  }

 private:
  struct Level {
    const char* names;
    nanobind::list items;
  };

  explicit PythonSchema(const Int* first) : next_(first), open_(1) {}

  void expect_next(const void* address) const {
    if (address != next_) throw std::logic_error("CONVSERVE_FIELDS must list each field, in order");
  }

  const Int* next_;
  std::vector<Level> open_;
};

}  // namespace convserve
