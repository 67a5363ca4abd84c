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

  // From a row of `bias` unless the product has one for each row.
  CONVSERVE_INLINE void start(const Product& p, const float* bias, Int row) {
    if (p.row_bias) [[unlikely]] {
      each([&](Vec& it, int r, int) CONVSERVE_LAMBDA { it = splat(p.row_bias[row + r]); });
    } else {
      each([&](Vec& it, int, int column) CONVSERVE_LAMBDA { it = load_again(bias + column); });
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
    each([&](Vec& it, int r, int column) CONVSERVE_LAMBDA {
      // Or each call would work out every offset beforehand, and spill them.
      if (!column) asm volatile("" : "+r"(from += r ? stride : 0));
      it += load(from + column);
    });
  }

  // Leaves `c` at the next tile.
  CONVSERVE_INLINE void finish(const Product& p, float*& c, Int stride) {
    if (p.accumulate) add(c, stride);
    if (p.residual) add(p.residual + (c - p.c), stride);
    if (p.clip) {
      const Vec low = splat(p.low), high = splat(p.high);
      each([&](Vec& it, int, int) CONVSERVE_LAMBDA { it = clamp(it, low, high); });
    }
    each([&](Vec& it, int, int column) CONVSERVE_LAMBDA {
      column + kLanes < Vectors* kLanes ? store_and_step(c, it)
                                        : store_and_step(c, it, stride - column);
    });
  }

  Vec sum[Rows][Vectors];
};

template <int Rows, int Vectors>
__attribute__((noinline)) void gemm_tiles(const Product& p, Int first, Int end,
                                          Prefetcher& shared) {
  constexpr auto rows = std::make_integer_sequence<int, Rows>{};
  const Int a_stride = p.a_stride, b_stride = p.b_stride, c_stride = p.c_stride;
  const float* const bias = p.column_bias ? p.column_bias : kNoBias;
  const float* tile_a = p.a + first * a_stride;
  float* c = p.c + first * c_stride;
  Prefetcher prefetcher = shared;
  for (Int row = first; row < end; row += Rows, tile_a += Rows * a_stride) {
    Tile<Rows, Vectors> tile;
    const float *a = tile_a, *b = p.b, *stop = a + (p.depth & ~3);
    if (p.claim) {
      const float* line = c;
      unroll<Rows>([&](auto) CONVSERVE_LAMBDA {
        __builtin_prefetch(line, 1);
        asm("" : "+r"(line += c_stride));  // or each row's offset is kept, and spilled
      });
    }
    if (a != stop) [[likely]] {
      tile.start(p, bias, row);
      do {
        prefetcher.advance();
        prefetcher.advance();
        tile.template advance<4>(a, a_stride, b, b_stride, rows);
      } while ((a += 4) != stop);
    } else {
      tile.start(p, bias, row);
    }
    for (stop += p.depth & 3; a != stop; ++a)
      tile.template advance<1>(a, a_stride, b, b_stride, rows);
    tile.finish(p, c, c_stride);
  }
  shared = prefetcher;
  if (p.mapped) p.mapped->map(p.c + first * c_stride, c_stride, end - first, Vectors * kLanes);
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
