// The matrix product under every dense convolution: C = A B, for one panel of B's columns.
#pragma once

#include "common/epilogue.h"

namespace convserve::CONVSERVE_ISA {

// The register tile. A lane FMA keeps a vector of A in a register for each row, where a broadcast
// needs one register in all.
inline constexpr int kTileVectors = kLaneFma ? 4 : 2;
inline constexpr int kTileRows = kLaneFma ? 5 : kRegisters == 32 ? 8 : 6;
inline constexpr int kPanel = kTileVectors * kLanes;
inline constexpr int kHalfPanel = kPanel / 2;

alignas(64) inline constexpr float kNoBias[kPanel] = {};

// Depth blocks are summed in sections of this many, so that no running sum is long.
inline constexpr Int kSectionBlocks = 64;

// Equal blocks, none deeper than `most`, which is a multiple of 16.
inline Int depth_block(Int depth, Int most) {
  return round_up(ceil_div(depth, ceil_div(depth, most)), 16);
}

// All three matrices are row-major; strides count floats.
struct Product {
  const float* a;
  Int a_stride;
  const float* b;
  Int b_stride;
  float* c;
  Int c_stride;
  Int depth;
  bool accumulate = false;  // adds to C in place of overwriting it
  const float* column_bias = nullptr;
  const float* row_bias = nullptr;
  const float* residual = nullptr;  // laid out as C
  bool claim = false;               // prefetches C for writing, since another core may hold it
  bool clip = false;
  float low = 0, high = 0;
  const Activation* mapped = nullptr;  // whose function is applied to the finished tiles
  const float* upcoming = nullptr;     // a packed panel as deep as this one, to prefetch meanwhile
};

// Makes C the output from item `offset` on. The epilogue, a plain one, goes with the last block.
inline void aim_at_output(Product& p, const Epilogue& epilogue, Int offset, bool is_last) {
  p.c = epilogue.dst.floats() + offset;
  if (!is_last) return;
  if (epilogue.residual) p.residual = static_cast<const float*>(epilogue.residual) + offset;
  p.low = epilogue.activation.low();
  p.high = epilogue.activation.high();
  p.clip = p.low != -kInfinity || p.high != kInfinity;
  if (epilogue.activation.function) p.mapped = &epilogue.activation;
}

// The same product into later columns of C.
inline Product shifted(Product p, Int columns) {
  p.c += columns;
  if (p.residual) p.residual += columns;
  return p;
}

// Reads and writes half a panel of columns if that covers `columns`, else a whole one.
// An item's bits depend on neither `rows` nor `columns`.
void multiply(const Product& product, Int rows, Int columns);

// A plain product summed as a tree: slower, but its error hardly grows with the depth.
void multiply_pairwise(const Product& product, Int rows, Int columns);

}  // namespace convserve::CONVSERVE_ISA
