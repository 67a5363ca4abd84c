// How the depthwise kernels for nhwc walk an image, in floats and in halves.
//
// A tile is a few neighbouring pixels of a row. It finds its inputs through a table of pointers,
// so padding of any kind costs no copy. A row's last tile overlaps the one before it.
#pragma once

#include "common/window.h"

namespace convserve::CONVSERVE_ISA {

inline constexpr int kMostTilePixels = 7;

// A task's image and box. The boxes of a row are nearly equal, so that each holds a whole tile.
struct TileTask {
  TileTask(const Geometry& g, Int rows, Int columns, Int task) {
    const Int across = max(g.x.out_size / columns, 1), down = ceil_div(g.y.out_size, rows);
    const Int part = task % across, top = task / across % down * rows;
    const Int left = g.x.out_size * part / across, right = g.x.out_size * (part + 1) / across;
    image = task / (across * down);
    box = {top, left, min(rows, g.y.out_size - top), right - left};
  }

  Int image;
  Box box;
};

template <class Item>
struct TileTable {
  TileTable(const Geometry& g, Scratch& scratch)
      : inputs(scratch.take<const Item*>(g.y.taps * g.x.taps * kMostTilePixels)),
        zeros(scratch.take<Item>(g.groups)) {}

  const Item** inputs;  // [line][pixel under it]
  Item* zeros;
};

// A line is `Taps` taps across, whose windows share their inputs. With one tap, which serves
// every geometry, each tap of the filter is a line.
template <class Item, int Taps, int Stride, int Pixels>
class Tiles {
 public:
  static constexpr int kSpan = (Pixels - 1) * Stride + Taps;

  // Calls body(x, tiles) for each run of tiles of a row that one filling of the table serves.
  template <class Body>
  static CONVSERVE_INLINE void each_run(const View& src, const Geometry& g,
                                        const TileTable<Item>& table, const TileTask& task, Int y,
                                        Body body) {
    for (Int x = task.box.left, end = x + task.box.columns; x < end;) {
      x = min(x, end - Pixels);
      const Int tiles = aim(src, g, table, task.image, y, x) ? tiles_inside(g.x, x, end) : 1;
      body(x, tiles);
      x += tiles * Pixels;
    }
  }

 private:
  // From a tile that has no padding, how many in a row have none.
  static Int tiles_inside(const Axis& axis, Int x, Int end) {
    const Int room = axis.size + axis.pad - x * axis.stride - reach(axis, Pixels);
    return min(room / (Pixels * axis.stride) + 1, (end - x) / Pixels);
  }

  // Fills the table. Whether the tile has no padding, so that the table also serves later ones.
  static bool aim(const View& src, const Geometry& g, const TileTable<Item>& table, Int image,
                  Int y, Int x) {
    const Int left = x * g.x.stride - g.x.pad, across = Taps == 1 ? g.x.taps : 1;
    bool is_inside = left >= 0 && left + reach(g.x, Pixels) <= g.x.size;
    for (Int j = 0; j < across; ++j) {
      Int columns[kSpan];
      unroll<kSpan>([&](auto k) CONVSERVE_LAMBDA {
        columns[k] = left + j * g.x.dilation + k * (Taps == 1 ? g.x.stride : 1);
      });
      if (!is_inside) {
        for (Int& it : columns) it = padded_index(it, g.x.size, g.padding);
      }
      for (Int i = 0; i < g.y.taps; ++i) {
        const Int line = y * g.y.stride + i * g.y.dilation - g.y.pad;
        const Int at = padded_index(line, g.y.size, g.padding);
        const Item* row =
            static_cast<const Item*>(src.data) + image * src.image + max(at, 0) * src.row;
        const Item *zeros = table.zeros, **to = table.inputs + (i * across + j) * kSpan;
        const Int step = src.column;
        unroll<kSpan>([&](auto k) CONVSERVE_LAMBDA {
          to[k] = (at | columns[k]) < 0 ? zeros : row + columns[k] * step;
        });
        is_inside &= at >= 0;
      }
    }
    return is_inside;
  }
};

}  // namespace convserve::CONVSERVE_ISA
