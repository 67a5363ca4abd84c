// The host's part of a transfer: bytes as they are, or between floats and halves.
#pragma once

#include <cstddef>

namespace convserve::opencl {

// A part of an array on its way to or from pinned memory.
struct Piece {
  enum Change { kNone, kNarrow, kWiden };  // narrowing rounds to nearest even

  const std::byte* from;
  std::byte* to;
  size_t size;  // in pinned memory
  Change change;

  size_t array_size() const { return change == kNone ? size : 2 * size; }
};

// Whether this processor can narrow and widen.
bool converts_halves();

// `past_caches` spares reading the destination first, which is a third of a long copy's traffic.
void move(const Piece& piece, bool past_caches);

}  // namespace convserve::opencl
