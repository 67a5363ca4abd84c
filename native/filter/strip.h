// What the filters that work down the image and then across it share.
//
// A task is one box of some planes. A plane is one channel, or with `pixel` > 1 a whole nhwc image,
// whose rows are filtered as they lie. The pass down the image leaves a few lines of floats, whose
// margins are then filled in for the pass across. Strides and dilations are 1.
#pragma once

#include "common/window.h"
#include "int8/vectors.h"

namespace convserve::CONVSERVE_ISA::filter {

struct Boxes {
  View src;
  Geometry geometry;
  Epilogue epilogue;
  Int pixel, rows, columns, planes;
  CONVSERVE_FIELDS(src, geometry, epilogue, pixel, rows, columns, planes)

  Box box(Int task) const {
    return output_box(geometry, rows, columns, task % box_count(geometry, rows, columns));
  }

  // Calls body(image, channel) for each of the task's planes.
  template <class Body>
  CONVSERVE_INLINE void each_plane(Int task, Body&& body) const {
    const Int channels = geometry.groups / pixel;
    const Int first = task / box_count(geometry, rows, columns) * planes;
    for (Int plane = first; plane < min(first + planes, geometry.batch * channels); ++plane) {
      body(plane / channels, plane % channels);
    }
  }

  Int corner(Int image, Int channel, const Box& box) const {
    const View& dst = epilogue.dst;
    return image * dst.image + channel * dst.channel + box.top * dst.row + box.left * dst.column;
  }

  // Whether sums need nothing but rounding to the output's type.
  bool stores_sums() const {
    const Activation& it = epilogue.activation;
    return !epilogue.residual && !it.function && it.low() == -kInfinity && it.high() == kInfinity;
  }
};

// The pass down the image may write this many items past a run.
inline constexpr Int kOvershoot = 8 * kLanes;

// Items of each input row that the pass down takes, and their place in a line.
struct Run {
  Int first, count, place;
  const void** rows;  // from the box's first input row on, each at item `first`
};

// The input under one box. A line holds its columns from `origin` on, then those that only its
// margins need, and last a value that stands for padding with a constant.
class Strip {
 public:
  // `ahead` is how many rows past the box's last may be asked for.
  Strip(const Boxes& boxes, const Box& box, Int ahead, Scratch& scratch);

  // Finds the runs and the margins. The constructor only takes scratch.
  void cut();

  // Points the runs at a plane. Rows of constant padding read as `outside`.
  void select(Int image, Int channel, float outside);

  template <class Value>
  CONVSERVE_INLINE void fill_margins(Value* line, Value outside) const {
    line[length - 1] = outside;
    const Int* from = sources_;
    for (const Margin& margin : margins_) {
      for (Int i = margin.place; i < margin.place + margin.count; ++i) line[i] = line[*from++];
    }
  }

  const Run* begin() const { return runs_; }
  const Run* end() const { return runs_ + run_count_; }

  Int origin = 0;
  Int length;  // of a line, for any box

 private:
  struct Margin {
    Int place, count;
  };

  void add_run(Int first, Int end, Int place);

  const Boxes& boxes_;
  Box input_;
  Int row_count_, longest_run_;
  const void** rows_;
  Int* sources_;  // for each item of the margins, its place in the line
  float* constant_row_;
  Run runs_[3];
  int run_count_ = 0;
  Margin margins_[2];
};

// The arithmetic of a pass: in floats, from items of any type.
struct Floats {
  using Value = float;
  using Weight = float;
  using Vector = Vec;
  static constexpr int kCount = kLanes;

  template <class Item>
  CONVSERVE_INLINE static Vec read(const Item* p) {
    return load(p);
  }
  CONVSERVE_INLINE static Vec repeat(float weight) { return splat(weight); }
  CONVSERVE_INLINE static Vec add_product(Vec x, Vec weight, Vec sum) {
    return mul_add(x, weight, sum);
  }
};

// In 16 bits, from bytes. A weight is twice in its word, since a whole word is cheaper to repeat.
struct Wholes {
  using Value = std::uint16_t;
  using Weight = std::uint32_t;
  using Vector = Shorts;
  static constexpr int kCount = 2 * kLanes;

  CONVSERVE_INLINE static Shorts read(const std::uint8_t* p) { return widen(p); }
  CONVSERVE_INLINE static Shorts repeat(Weight weight) { return Shorts(UnsignedVec{} + weight); }
  CONVSERVE_INLINE static Shorts add_product(Shorts x, Shorts weight, Shorts sum) {
    return x * weight + sum;
  }
};

template <class Kind, class Item>
__attribute__((noinline)) typename Kind::Vector read_part(const Item* row, Int at, Int count) {
  Item items[Kind::kCount] = {};
  for (Int i = at; i < min(count, at + Kind::kCount); ++i) items[i - at] = row[i];
  return Kind::read(items);
}

// Calls body(at, read) for each block of `Vectors` vectors of a run, where read(row, v) gives one
// of them. The last block overlaps the one before, and a run shorter than a block is read in part.
template <class Kind, int Vectors, class Item, class Body>
CONVSERVE_INLINE void each_block(const Run& run, Body&& body) {
  constexpr Int kBlock = Vectors * Kind::kCount;
  static_assert(kBlock <= kOvershoot);
  const Int count = run.count;
  if (count < kBlock) {
    return body(Int{0}, [count](const void* row, int v) CONVSERVE_LAMBDA {
      return read_part<Kind>(static_cast<const Item*>(row), v * Kind::kCount, count);
    });
  }
  for (Int next = 0; next < count; next += kBlock) {
    const Int at = min(next, count - kBlock);
    body(at, [at](const void* row, int v) CONVSERVE_LAMBDA {
      return Kind::read(static_cast<const Item*>(row) + at + v * Kind::kCount);
    });
  }
}

}  // namespace convserve::CONVSERVE_ISA::filter
