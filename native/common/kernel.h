// What every kernel source includes.
//
// A kernel is `void name(const Arguments&, Task)`, called once for each task of a launch, on
// any thread and in any order. Its arguments are pointers, Int, double and enums, or structs and
// arrays of those. Each struct lists its fields with CONVSERVE_FIELDS, and Python sets them by
// name.
#pragma once

#include "runtime/registry.h"
#include "simd/simd.h"

#define CONVSERVE_TEXT(word) #word
#define CONVSERVE_EXPANDED_TEXT(word) CONVSERVE_TEXT(word)
#define CONVSERVE_JOIN(a, b) a##b
#define CONVSERVE_EXPANDED_JOIN(a, b) CONVSERVE_JOIN(a, b)
#define CONVSERVE_EXPORT(kind, name, content)                                                    \
  static const Export CONVSERVE_EXPANDED_JOIN(export_, __COUNTER__)(&kBuild, Export::Kind::kind, \
                                                                    name, &content)

// CONVSERVE_KERNEL("name", function) or, with a `Workspace workspace(const Arguments&)` that says
// what memory it needs, CONVSERVE_KERNEL("name", function, workspace).
#define CONVSERVE_KERNEL(name, ...) CONVSERVE_EXPORT(kernel, name, (kKernel<__VA_ARGS__>))

// Constants that Python plans with, such as a tile's size.
#define CONVSERVE_FIGURES(name, ...) CONVSERVE_EXPORT(figures, name, (kFigures<__VA_ARGS__>))

#define CONVSERVE_FIELDS(...) \
  void describe(Schema& schema) const { describe_struct(schema, #__VA_ARGS__, __VA_ARGS__); }

// An enum whose values Python gives by name.
#define CONVSERVE_ENUM(Name, ...)        \
  enum class Name : Int { __VA_ARGS__ }; \
  constexpr const char* names_of(Name) { return #__VA_ARGS__; }

namespace convserve::CONVSERVE_ISA {

[[maybe_unused]] static constexpr Build kBuild{CONVSERVE_EXPANDED_TEXT(CONVSERVE_ISA),
                                               CONVSERVE_FEATURES};

struct Function;

template <class Field>
void describe_field(Schema& schema, const Field& field) {
  if constexpr (std::is_array_v<Field>) {
    schema.open_array();
    for (const auto& item : field) describe_field(schema, item);
    schema.close();
  } else if constexpr (std::is_class_v<Field>) {
    field.describe(schema);
  } else if constexpr (std::is_enum_v<Field>) {
    schema.field(&field, names_of(Field{}));
  } else if constexpr (std::is_pointer_v<Field>) {
    schema.field(&field, std::is_same_v<Field, const Function*> ? "function" : "pointer");
  } else {
    schema.field(&field, std::is_same_v<Field, double> ? "real" : "int");
  }
}

template <class... Field>
void describe_struct(Schema& schema, const char* names, const Field&... fields) {
  schema.open_struct(names);
  (describe_field(schema, fields), ...);
  schema.close();
}

template <class Arguments>
Arguments arguments_of(void (*)(const Arguments&, Task));

template <auto Run, auto Needs>
struct Erased {
  using Arguments = decltype(arguments_of(Run));

  static const Arguments& cast(const void* it) { return *static_cast<const Arguments*>(it); }
  static void run(const void* it, Task task) { Run(cast(it), task); }
  static void describe(const void* it, Schema& schema) { cast(it).describe(schema); }

  static Workspace workspace([[maybe_unused]] const void* it) {
    if constexpr (std::is_null_pointer_v<decltype(Needs)>) {
      return {};
    } else {
      return Needs(cast(it));
    }
  }
};

template <auto Run, auto Needs = nullptr, class It = Erased<Run, Needs>>
constexpr Kernel kKernel{It::run, It::workspace, It::describe, sizeof(typename It::Arguments)};

template <Int... Values>
constexpr Int kValues[] = {Values...};
template <Int... Values>
constexpr Figures kFigures{kValues<Values...>, sizeof...(Values)};

// For a kernel whose `Buffers(arguments, scratch)` takes all the scratch of its largest task.
template <class Buffers, class Arguments>
Workspace scratch_of(const Arguments& arguments) {
  Scratch counted;
  [[maybe_unused]] const Buffers buffers(arguments, counted);
  return {counted.used()};
}

CONVSERVE_INLINE constexpr Int min(Int a, Int b) { return a < b ? a : b; }
CONVSERVE_INLINE constexpr Int max(Int a, Int b) { return a > b ? a : b; }
CONVSERVE_INLINE constexpr Int ceil_div(Int count, Int block) {
  return (count + block - 1) / block;
}
CONVSERVE_INLINE constexpr Int round_up(Int count, Int block) {
  return ceil_div(count, block) * block;
}

inline constexpr Int kLine = 16;  // floats in a cache line
inline constexpr float kInfinity = __builtin_inff();

// A stride of at least this many floats that spreads rows over all of a cache's sets.
CONVSERVE_INLINE constexpr Int odd_lines(Int floats) { return round_up(floats, kLine) | kLine; }

// Asks for the cache lines of `count` items from item `at` on, which need not exist.
template <bool Writing = false, class Item>
CONVSERVE_INLINE void prefetch_items(const Item* items, Int at, Int count) {
  const std::uintptr_t first = reinterpret_cast<std::uintptr_t>(items) + at * sizeof(Item);
  for (std::uintptr_t byte = 0; byte < count * sizeof(Item); byte += 64) {
    __builtin_prefetch(reinterpret_cast<const void*>(first + byte), Writing, 2);
  }
}

// How many lanes hold items when `remaining` are left.
CONVSERVE_INLINE constexpr int lanes_of(Int remaining) {
  return static_cast<int>(min(remaining, kLanes));
}

}  // namespace convserve::CONVSERVE_ISA
