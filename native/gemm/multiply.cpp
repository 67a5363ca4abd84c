#include "gemm/multiply.h"

#include "gemm/in_order/multiply.h"

namespace convserve::CONVSERVE_ISA {
namespace {

// Walks through the upcoming panel at the pace that ends with this panel's last tile.
struct Prefetcher {
  CONVSERVE_INLINE void advance() {
    __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);
    address += step;
  }

  std::uintptr_t address, step;
};

template <int Rows, int Vectors>
struct Tile {
  template <class Body>
  CONVSERVE_INLINE void each(Body body) {
    unroll<Rows>([&](auto r) CONVSERVE_LAMBDA {
      unroll<Vectors>([&](auto v) CONVSERVE_LAMBDA { body(sum[r][v], r, v * kLanes); });
    });
  }

  CONVSERVE_INLINE void start(const Product& p, Int row) {
    if (p.claim)
      unroll<Rows>([&](auto r)
                       CONVSERVE_LAMBDA { __builtin_prefetch(p.c + (row + r) * p.c_stride, 1); });
    if (p.column_bias) {
      each([&](Vec& it, int, int column) CONVSERVE_LAMBDA { it = load(p.column_bias + column); });
    } else if (p.row_bias) {
      each([&](Vec& it, int r, int) CONVSERVE_LAMBDA { it = splat(p.row_bias[row + r]); });
    } else {
      each([&](Vec& it, int, int) CONVSERVE_LAMBDA { it = zero(); });
    }
  }

  // `Steps` columns of A times as many rows of B.
  template <int Steps, int... Row>
  CONVSERVE_INLINE void advance(const float* a, Int a_stride, const float*& b, Int b_stride,
                                std::integer_sequence<int, Row...>) {
    const Scalars<Steps> scalars[] = {Scalars<Steps>(a + Row * a_stride)...};
    unroll<Steps>([&](auto k) CONVSERVE_LAMBDA {
      Vec vectors[Vectors];
      unroll<Vectors>([&](auto v) CONVSERVE_LAMBDA { vectors[v] = load(b + v * kLanes); });
      b += b_stride;
      each([&](Vec& it, int r, int column) CONVSERVE_LAMBDA {
        it = scalars[r].template mul_add<decltype(k)::value>(vectors[column / kLanes], it);
      });
    });
  }

  CONVSERVE_INLINE void add(const float* from, Int stride) {
    each([&](Vec& it, int r, int column)
             CONVSERVE_LAMBDA { it += load(from + r * stride + column); });
  }

  CONVSERVE_INLINE void finish(const Product& p, Int row) {
    const Int stride = p.c_stride;
    float* c = p.c + row * stride;
    if (p.accumulate) add(c, stride);
    if (p.residual) add(p.residual + row * stride, stride);
    if (p.clip) {
      const Vec low = splat(p.low), high = splat(p.high);
      each([&](Vec& it, int, int) CONVSERVE_LAMBDA { it = clamp(it, low, high); });
    }
    each([&](Vec& it, int r, int column) CONVSERVE_LAMBDA { store(c + r * stride + column, it); });
  }

  Vec sum[Rows][Vectors];
};

template <int Rows, int Vectors>
__attribute__((noinline)) void gemm_tiles(const Product& p, Int row, Int end, Prefetcher& shared) {
  constexpr auto rows = std::make_integer_sequence<int, Rows>{};
  const Int a_stride = p.a_stride, b_stride = p.b_stride;
  Prefetcher prefetcher = shared;
  for (; row < end; row += Rows) {
    Tile<Rows, Vectors> tile;
    tile.start(p, row);
    const float* a = p.a + row * a_stride;
    const float* b = p.b;
    for (const float* stop = a + (p.depth & ~3); a != stop; a += 4) {
      prefetcher.advance();
      prefetcher.advance();
      tile.template advance<4>(a, a_stride, b, b_stride, rows);
    }
    for (const float* stop = a + (p.depth & 3); a != stop; ++a) {
      tile.template advance<1>(a, a_stride, b, b_stride, rows);
    }
    tile.finish(p, row);
    if (p.mapped) p.mapped->map(p.c + row * p.c_stride, p.c_stride, Rows, Vectors * kLanes);
  }
  shared = prefetcher;
}

using Tiles = void (*)(const Product&, Int, Int, Prefetcher&);

template <int... Row>
Tiles tiles_of(unsigned rows, bool whole, std::integer_sequence<int, Row...>) {
  static constexpr Tiles kTable[][2] = {
      {gemm_tiles<Row + 1, kTileVectors / 2>, gemm_tiles<Row + 1, kTileVectors>}...};
  return kTable[rows - 1][whole];
}

// One tile's rows.
void sum_as_tree(Product p, Int rows, Int columns) {
  constexpr Int kLeaf = 8;
  if (p.depth <= kLeaf) return multiply(p, rows, columns);
  const Int half = round_up(p.depth / 2, kLeaf);
  float later[kTileRows * kPanel];
  sum_as_tree(
      {p.a + half, p.a_stride, p.b + half * p.b_stride, p.b_stride, later, kPanel, p.depth - half},
      rows, columns);
  p.depth = half;
  sum_as_tree(p, rows, columns);
  for (Int row = 0; row < rows; ++row) {
    float* c = p.c + row * p.c_stride;
    for (Int i = 0; i < min(columns, kPanel); i += kLanes)
      store(c + i, load(c + i) + load(later + row * kPanel + i));
  }
}

}  // namespace

void multiply_pairwise(const Product& p, Int rows, Int columns) {
  for (Int row = 0; row < rows; row += kTileRows) {
    sum_as_tree({p.a + row * p.a_stride, p.a_stride, p.b, p.b_stride, p.c + row * p.c_stride,
                 p.c_stride, p.depth},
                min(kTileRows, rows - row), columns);
  }
}

void multiply(const Product& p, Int rows, Int columns) {
  CONVSERVE_EXPECT(rows > 0 && columns > 0 && p.depth > 0);
  const Int first = multiply_in_order(p, rows, columns);
  if (first == rows) return;
  constexpr auto heights = std::make_integer_sequence<int, kTileRows>{};
  // Tiles of nearly equal height: a last one of a row or two would wait on FMA latency.
  const unsigned count = static_cast<unsigned>(rows - first),
                 tiles = (count + kTileRows - 1) / kTileRows;
  const unsigned height = count / tiles, taller_rows = count % tiles * (height + 1);
  constexpr unsigned kBytesPerPrefetch = 2 * kPanel * sizeof(float);
  Prefetcher prefetcher{reinterpret_cast<std::uintptr_t>(p.upcoming ? p.upcoming : p.b),
                        p.upcoming ? (kBytesPerPrefetch + tiles - 1) / tiles : 0};
  const bool whole = columns > kHalfPanel;
  if (taller_rows) tiles_of(height + 1, whole, heights)(p, first, first + taller_rows, prefetcher);
  tiles_of(height, whole, heights)(p, first + taller_rows, rows, prefetcher);
}

CONVSERVE_FIGURES("vector", kLanes, kRegisters);
CONVSERVE_FIGURES("gemm_tile", kTileRows, kTileVectors);
CONVSERVE_FIGURES("gemm_section_blocks", kSectionBlocks);

}  // namespace convserve::CONVSERVE_ISA
