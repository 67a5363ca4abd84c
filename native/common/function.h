// An elementwise function as kernels call it. ops/functions.cpp defines them all.
#pragma once

#include "common/kernel.h"

namespace convserve::CONVSERVE_ISA {

// A row's items are neighbours. A stride of 0 repeats one row.
template <class Item>
struct Rows {
  Item* items;
  Int stride;
};

// One application to a rectangle of values. `to` may be one of `from`.
template <class Item>
struct Block {
  Rows<Item> to;
  Rows<const Item> from[3];
  Int rows, columns;
  float alpha = 0, beta = 0;
};

// Each is null unless the function takes such numbers.
struct Function {
  Vec (*of_vector)(Vec x, Vec alpha, Vec beta);
  void (*of_floats)(const Block<float>&);
  void (*of_integers)(const Block<Int>&);
};

}  // namespace convserve::CONVSERVE_ISA
