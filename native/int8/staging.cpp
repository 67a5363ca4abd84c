#include "int8/staging.h"

namespace convserve::CONVSERVE_ISA {
namespace {

template <int Count, class Item>
CONVSERVE_INLINE void convert(const Code* from, Item* to) {
  constexpr auto centre = kCentre<Item>;
  if constexpr (sizeof(Item) == 1) {
    store_as(to, load_as<typename VectorOf<Code, Count>::Type>(from) ^ static_cast<Code>(centre));
  } else if constexpr (Count >= 2 * kLanes) {
    unroll<Count / kLanes / 2>([&](auto i) CONVSERVE_LAMBDA {
      store_as(to + 2 * kLanes * i, widen(from + 2 * kLanes * i) - centre);
    });
  } else {
    store_as(to, load_converted<Item, Count>(from) - static_cast<Item>(centre));
  }
  asm("");  // or a loop of these becomes a call of memcpy
}

template <class Item>
CONVSERVE_INLINE void fill(Item* to, Int count, Item value) {
  using Items = typename VectorOf<Item, kBytes / sizeof(Item)>::Type;
  for (Int i = 0; i < count; i += kBytes / sizeof(Item)) {
    store_as(to + i, Items{} + value);
    asm("");  // or the loop becomes a call of memset
  }
}

// 16 pixels of a picture's three planes.
template <class Item>
CONVSERVE_INLINE void interleave_colours(const Code* from, Int plane, Item* to) {
  using Codes = VectorOf<Code, 16>::Type;
  const Codes red = load_as<Codes>(from), green = load_as<Codes>(from + plane),
              blue = load_as<Codes>(from + 2 * plane);
  unroll<3>([&](auto part) CONVSERVE_LAMBDA {
    [&]<int... I>(std::integer_sequence<int, I...>) CONVSERVE_LAMBDA {
      constexpr int first = 16 * decltype(part)::value;
      const Codes two =
          __builtin_shufflevector(red, green, (first + I) / 3 + 16 * ((first + I) % 3 == 1)...);
      const Codes all =
          __builtin_shufflevector(two, blue, (first + I) % 3 == 2 ? 16 + (first + I) / 3 : I...);
      convert<16>(reinterpret_cast<const Code*>(&all), to + first);
    }(std::make_integer_sequence<int, 16>{});
  });
}

// `count` pixels that lie `step` bytes apart, with channels `plane` bytes apart.
template <class Item>
__attribute__((noinline)) void read_pixels(const Code* from, Int step, Int plane, Int count,
                                           Int channels, Item* to, Int pixel) {
#if defined(CONVSERVE_LANE_FMA)
  if (sizeof(Item) == 1 && step == 1 && channels == 3 && pixel == 3 && count >= kBytes) {
    return in_pieces<kBytes>(count, [&](auto, Int at) CONVSERVE_LAMBDA {  // a picture's planes
      const auto colour = [&](int c) {
        return load_as<Bytes>(from + c * plane + at) ^ Code { kCentre<Item> };
      };
      vst3q_u8(reinterpret_cast<Code*>(to + 3 * at),
               uint8x16x3_t{{colour(0), colour(1), colour(2)}});
    });
  }
#else
  if (step == 1 && channels == 3 && pixel == 3 && count >= 16) {
    return in_pieces<16>(count, [&](auto, Int at) CONVSERVE_LAMBDA {
      interleave_colours(from + at, plane, to + 3 * at);
    });
  }
#endif
  if (plane != 1 && channels > 1) {
    for (Int c = 0; c < channels; ++c) {
      const Code* source = from + c * plane;
      Item* target = to + c;
#pragma GCC unroll 4
      for (Int i = 0; i < count; ++i) {
        target[i * pixel] = static_cast<Item>(source[i * step] - kCentre<Item>);
      }
    }
    return;
  }
  if (step == channels && pixel == channels) channels *= std::exchange(count, 1);
  if (count == 1 && channels > 4 * kBytes) {
    return in_pieces<4 * kBytes>(channels, [&](auto size, Int at) CONVSERVE_LAMBDA {
      constexpr int piece = min(size.value, kBytes);
      unroll<size.value / piece>([&](auto i) CONVSERVE_LAMBDA {
        convert<piece>(from + at + i * piece, to + at + i * piece);
      });
    });
  }
  if (channels == kPanel) {
#pragma GCC unroll 2
    for (Int i = 0; i < count; ++i) convert<kPanel>(from + i * step, to + i * pixel);
    return;
  }
  for (Int i = 0; i < count; ++i, from += step, to += pixel) {
    in_pieces<kBytes>(channels, [&](auto size, Int at)
                                    CONVSERVE_LAMBDA { convert<size.value>(from + at, to + at); });
  }
}

}  // namespace

template <class Item>
void stage(const View& src, const Geometry& g, Channels channels, const Patch& patch, int zero,
           Item* to, Int pixel) {
  const Code* plane = static_cast<const Code*>(src.data) + channels.image * src.image +
                      channels.first * src.channel;
  const StagedAxis x = patch.x;
  // The columns that lie inside the image.
  const Int first = min(ceil_div(max(-x.first, 0), x.step), x.count);
  const Int end = max(first, min(ceil_div(max(g.x.size - x.first, 0), x.step), x.count));
  const auto padding = static_cast<Item>(zero - kCentre<Item>);
  for (Int i = 0; i < patch.y.count; ++i, to += x.count * pixel) {
    const Int y = padded_index(patch.y.first + i * patch.y.step, g.y.size, g.padding);
    if (y < 0) {
      fill(to, x.count * pixel, padding);
      continue;
    }
    const auto read = [&](Int column, Int source, Int count) {
      read_pixels(plane + y * src.row + source * src.column, x.step * src.column, src.channel,
                  count, channels.count, to + column * pixel, pixel);
    };
    const auto margin = [&](Int column, Int limit) {
      if (g.padding == PaddingMode::zeros) {
        return fill(to + column * pixel, (limit - column) * pixel, padding);
      }
      for (; column < limit; ++column) {
        read(column, padded_index(x.first + column * x.step, g.x.size, g.padding), 1);
      }
    };
    margin(0, first);
    if (end > first) read(first, x.first + first * x.step, end - first);
    margin(end, x.count);
  }
}

template void stage(const View&, const Geometry&, Channels, const Patch&, int, std::int16_t*, Int);
template void stage(const View&, const Geometry&, Channels, const Patch&, int, std::int8_t*, Int);
template void stage(const View&, const Geometry&, Channels, const Patch&, int, Code*, Int);

}  // namespace convserve::CONVSERVE_ISA
