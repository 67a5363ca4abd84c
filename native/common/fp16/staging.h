// Moves pixels of a tensor in any form into scratch, as halves with their channels side by side.
#pragma once

#include "common/fp16/epilogue.h"
#include "common/pixels.h"

namespace convserve::CONVSERVE_ISA {

// Channel c of the patch's pixel (i, j) is at data[i * row + j * pixel + c].
struct StagedHalves {
  Half* data;
  Int row, pixel;
};

// Touches no item beyond the last.
void narrow_run(const float* from, Int count, Half* to);

// The patch may reach into the padding, however far. Each pixel is filled up with zeros, of
// which it has room for fewer than eight.
void stage_halves(const View& src, const Geometry& geometry, const Patch& patch, StagedHalves to);

}  // namespace convserve::CONVSERVE_ISA
