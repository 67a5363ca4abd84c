// The product of two computed batches of matrices of codes, for any Dot of gemm.h.
//
// With x and w for the items that are multiplied, and zx and zw for their zero points, a sum is
//   sum(x w) - zx sum(w) - zw sum(x) + depth zx zw
#pragma once

#include "gemm/matrix_places.h"
#include "int8/gemm.h"

namespace convserve::CONVSERVE_ISA {

struct CodedProducts {
  MatrixProducts<MatrixPlaces> products;  // c holds codes or floats
  const Coding* coding;
  Int mapped;
  CONVSERVE_FIELDS(products, coding, mapped)
};

template <class Dot>
class CodedMatMul {
  using Item = typename Dot::Item;
  using Weight = typename Dot::Weight;

 public:
  CodedMatMul(const CodedProducts& arguments, Scratch& scratch)
      : a_(arguments), p_(a_.products), depth_(round_up(p_.depth, Dot::kStep)) {
    const Int rows = p_.part(0, kPanel).rows;
    rows_ = scratch.take<Item>(rows * depth_ + kStagingSlack);
    row_terms_ = scratch.take<std::uint32_t>(rows);
    panel_ = scratch.take<Weight>(depth_ * kPanel + kStagingSlack);
    sums_ = scratch.take<std::uint32_t>((rows + Dot::kRows) * kPanel);
    codes_ = scratch.take<Code>(rows * kPanel);
  }

  static void run(const CodedProducts& arguments, Task task) {
    Scratch scratch(task);
    const CodedMatMul it(arguments, scratch);
    auto part = arguments.products.part(task.index, kPanel);
    it.stage_rows(part);
    for (const Int end = part.left + part.columns; part.left < end; part.left += kPanel) {
      part.columns = min(kPanel, end - part.left);
      std::uint32_t starts[kPanel] = {};
      it.pack_panel(part, starts);
      it.multiply(part.rows, starts);
      it.finish(part);
    }
  }

 private:
  using Part = MatrixProducts<MatrixPlaces>::Part;

  // Stores each code less its centre by put(term, item), and returns their sum.
  template <class Stored, class Put>
  CONVSERVE_INLINE std::uint32_t read_line(const Code* from, Int step, Put put) const {
    const Int depth = p_.depth;
    std::uint32_t total = 0;
#pragma GCC unroll 8
    for (Int k = 0; k < depth; ++k, from += step) {
      total += *from;
      put(static_cast<std::size_t>(k), static_cast<Stored>(*from - kCentre<Stored>));
    }
    return total - static_cast<std::uint32_t>(depth * kCentre<Stored>);
  }

  std::uint32_t zx() const { return a_.coding->zeros[0] - kCentre<Item>; }
  std::uint32_t zw() const { return a_.coding->zeros[1] - kCentre<Weight>; }

  void stage_rows(const Part& part) const {
    const Code* from = static_cast<const Code*>(p_.a.data) + p_.a.offset(part.matrix);
    for (Int i = 0; i < part.rows; ++i) {
      const auto put = [to = rows_ + i * depth_](std::size_t k, Item it) { to[k] = it; };
      row_terms_[i] = zw() * read_line<Item>(from + (part.top + i) * p_.a.row, p_.a.column, put);
    }
  }

  void pack_panel(const Part& part, std::uint32_t* starts) const {
    const Code* from = static_cast<const Code*>(p_.b.data) + p_.b.offset(part.matrix);
    __builtin_memset(panel_, 0, depth_ * kPanel * sizeof(Weight));
    for (Int j = 0; j < part.columns; ++j) {
      const auto put = [to = panel_ + j * Dot::kGroup](std::size_t k, Weight it) {
        to[k / Dot::kGroup * kPanel * Dot::kGroup + k % Dot::kGroup] = it;
      };
      const auto total = read_line<Weight>(from + (part.left + j) * p_.b.column, p_.b.row, put);
      starts[j] = zx() * (static_cast<std::uint32_t>(p_.depth) * zw() - total);
    }
  }

  __attribute__((noinline)) void multiply(Int rows, const std::uint32_t* starts) const {
    const Int first_term = 0;
    Prefetcher ahead(panel_, 0, 1);
    in_tiles<Dot::kRows, Dot::kRowStep>(rows, [&](auto height, Int first) CONVSERVE_LAMBDA {
      const Item* lines[height.value];
      unroll<height.value>(
          [&](int r) CONVSERVE_LAMBDA { lines[r] = rows_ + min(first + r, rows - 1) * depth_; });
      Tile<height.value> sums;
      Dot{}.multiply(sums, starts, lines, {&first_term, 1, depth_}, panel_, ahead);
      unroll<height.value * kPanelVectors>([&](int i) CONVSERVE_LAMBDA {
        store_as(sums_ + first * kPanel + i * kLanes, sums[i / kPanelVectors][i % kPanelVectors]);
      });
    });
  }

  void finish(const Part& part) const {
    const Coding& coding = *a_.coding;
    const Int corner = p_.c.offset(part.matrix) + part.top * p_.c.row + part.left;
    const bool is_real = p_.c.dtype == Dtype::float32;
    for (Int i = 0; i < part.rows; ++i) {
      for (Int j = 0; j < part.columns; j += kLanes) {
        const Sums sum = load_as<Sums>(sums_ + i * kPanel + j) - row_terms_[i];
        const Vec v = to_floats(sum) * coding.factors[0];
        if (is_real) {
          store(static_cast<float*>(p_.c.data) + corner + i * p_.c.row + j, v,
                lanes_of(part.columns - j));
        } else {
          store_steps(codes_ + i * kPanel + j, v, coding, kLanes);
        }
      }
    }
    if (is_real) return;
    move_rows({codes_, kPanel}, {static_cast<Code*>(p_.c.data) + corner, p_.c.row}, part.rows,
              part.columns, a_.mapped ? coding.table : nullptr);
  }

  const CodedProducts& a_;
  const MatrixProducts<MatrixPlaces>& p_;
  const Int depth_;
  Item* rows_;
  Weight* panel_;
  std::uint32_t *row_terms_, *sums_;
  Code* codes_;
};

}  // namespace convserve::CONVSERVE_ISA

#define CONVSERVE_INT8_MATMUL(name, Dot)                       \
  CONVSERVE_KERNEL("int8_matmul_" name, CodedMatMul<Dot>::run, \
                   scratch_of<CodedMatMul<Dot>, CodedProducts>)
