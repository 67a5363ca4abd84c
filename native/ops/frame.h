// What the image stage's two ways of resizing have in common: formats, colours and the output.
#pragma once

#include "common/kernel.h"

namespace convserve::CONVSERVE_ISA::image_stage {

enum class Family { triples, quads, grey, nv12, i420, yuyv };

constexpr bool is_yuv(Family f) { return f >= Family::nv12; }
constexpr int pixel_bytes(Family f) {
  return f == Family::triples ? 3 : f == Family::quads ? 4 : f == Family::yuyv ? 2 : 1;
}
constexpr int plane_count(Family f) { return f == Family::i420 ? 3 : f == Family::nv12 ? 2 : 1; }

struct Box {
  std::int32_t x, y, width, height;
};

struct Mapping {
  Box source, target;                               // in the frame, and in dst
  std::int32_t black, gain, floor, rv, gu, gv, bu;  // from YUV to RGB, in millionths
  std::int32_t unused;
};

struct Arguments {
  const std::uint8_t* src;
  Int rows, pitch, frame_step;
  Int offsets[3];           // of Y, U and V in the bytes of a pair of pixels
  const Mapping* mappings;  // one for each image of dst
  float* dst;
  Int channels, height, width, band, reversed, antialias;
  double fill, mean[3], scale[3];
  double shares[3];  // of the colours in a grey output
  CONVSERVE_FIELDS(src, rows, pitch, frame_step, offsets, mappings, dst, channels, height, width,
                   band, reversed, antialias, fill, mean, scale, shares)
};

CONVSERVE_INLINE Vec byte_at(IntVec words, auto bit) {
  return __builtin_convertvector(words >> bit & 255, Vec);
}

// One image's frame. Colours are in the frame's own order, or RGB if it is YUV.
template <Family F>
struct Source {
  using Lines = const std::uint8_t * [plane_count(F)];

  Source(const Arguments& a, Int image)
      : box(a.mappings[image].source),
        frame(a.src + image * a.frame_step),
        pitch(a.pitch),
        height(a.rows / 3 * 2) {
    const Mapping& m = a.mappings[image];
    const auto real = [](std::int32_t millionths) { return static_cast<float>(millionths / 1e6); };
    gain = real(m.gain), shift = -real(m.black) * gain, floor = real(m.floor);
    rv = real(m.rv), gu = real(m.gu), gv = real(m.gv), bu = real(m.bu);
    for (int i = 0; i < 3; ++i) bits[i] = static_cast<int>(8 * a.offsets[i]);
  }

  // Of a plane's line, how many bytes belong to so many pixels, and how long it is.
  static constexpr Int bytes(int plane, Int pixels) {
    return F == Family::i420 && plane ? pixels / 2 : pixels * pixel_bytes(F);
  }
  Int length(int plane) const { return F == Family::i420 && plane ? pitch / 2 : pitch; }

  // The lines that make up a row of pixels.
  CONVSERVE_INLINE const std::uint8_t* line(int plane, Int row) const {
    if (!plane) return frame + row * pitch;
    return frame + height * pitch + ((plane - 1) * (height / 2) + row / 2) * length(plane);
  }

  CONVSERVE_INLINE void from_yuv(Vec y, Vec u, Vec v, Vec (&rgb)[3]) const {
    const Vec luma = at_least(mul_add(y, splat(gain), splat(shift)), splat(floor));
    u -= 128.f;
    v -= 128.f;
    rgb[0] = mul_add(v, splat(rv), luma);
    rgb[1] = mul_add(u, splat(gu), mul_add(v, splat(gv), luma));
    rgb[2] = mul_add(u, splat(bu), luma);
    unroll<3>([&](auto c) CONVSERVE_LAMBDA { rgb[c] = clamp(rgb[c], zero(), splat(255.f)); });
  }

  // 2 * kLanes YUV pixels from an even one on: the even ones, then the odd ones. Both line up
  // with the chroma, so nothing is shuffled.
  template <class Take>
  CONVSERVE_INLINE void read_pairs(const Lines& at, Take&& take) const {
    Vec y[2], u, v, rgb[3];
    if constexpr (F == Family::yuyv) {
      IntVec words;
      __builtin_memcpy(&words, at[0], sizeof words);
      y[0] = byte_at(words, bits[0]), y[1] = byte_at(words, bits[0] + 16);
      u = byte_at(words, bits[1]), v = byte_at(words, bits[2]);
    } else {
      const IntVec luma = load_shorts(at[0]);
      y[0] = byte_at(luma, 0), y[1] = byte_at(luma, 8);
      if constexpr (F == Family::i420) {
        u = load(at[1]), v = load(at[2]);
      } else {
        const IntVec chroma = load_shorts(at[1]);
        u = byte_at(chroma, bits[1]), v = byte_at(chroma, bits[2]);
      }
    }
    unroll<2>([&](auto odd) CONVSERVE_LAMBDA {
      from_yuv(y[odd], u, v, rgb);
      take(odd, rgb);
    });
  }

  static CONVSERVE_INLINE IntVec load_shorts(const std::uint8_t* at) {
    std::uint16_t __attribute__((vector_size(2 * kLanes))) shorts;
    __builtin_memcpy(&shorts, at, sizeof shorts);
    return __builtin_convertvector(shorts, IntVec);
  }

  Box box;
  const std::uint8_t* frame;
  Int pitch, height;  // the height of a planar frame's first plane
  float gain, shift, floor, rv, gu, gv, bu;
  int bits[3];
};

// Normalises colours and stores each in its plane, counting from the corner of the target box.
struct Planes {
  Planes(const Arguments& a, float* corner) : is_grey(a.channels == 1), pitch(a.width) {
    for (Int c = 0; c < 3; ++c) {
      const Int channel = is_grey ? 0 : a.reversed ? 2 - c : c;
      mean[c] = static_cast<float>(a.mean[channel]);
      scale[c] = static_cast<float>(a.scale[channel]);
      shares[c] = static_cast<float>(a.shares[c]);
      starts[c] = corner + channel * a.height * a.width;
    }
  }

  CONVSERVE_INLINE void write(Int y, Int x, const Vec (&colours)[3], int count) const {
    const auto put = [&](int c, Vec pixels) CONVSERVE_LAMBDA {
      store(starts[c] + y * pitch + x, (pixels - mean[c]) * scale[c], count);
    };
    if (is_grey) {
      put(0, colours[0] * shares[0] + colours[1] * shares[1] + colours[2] * shares[2]);
    } else {
      unroll<3>([&](auto c) CONVSERVE_LAMBDA { put(c, colours[c]); });
    }
  }

  bool is_grey;
  Int pitch;
  float mean[3], scale[3], shares[3];
  float* starts[3];
};

}  // namespace convserve::CONVSERVE_ISA::image_stage
