// The image stage: colour conversion, crop, resize and normalisation in one pass.
//
// mappings  for each image of dst: the source box in the frame, the target box in dst (each x, y,
//           width, height), then the conversion from YUV in millionths
// options   PIXEL_BYTES in the first plane; PLANES: 1, 2 or 3; IS_YUV; FIRST, SECOND and THIRD,
//           the offsets of R, G and B in a pixel or of Y, U and V in a pair of them;
//           ANTIALIAS: 1 to smooth a box that shrinks
#include "ops/quads.cl"

typedef struct {
  global const uchar *pixels, *u, *v;  // the chroma of the first pair of pixels
  int pitch, chroma_pitch;
  float4 luma;   // black, gain, floor and, in w, the share of V in red
  float4 tints;  // the shares of U and V in green, and of U in blue
} Source;

#define CHROMA_STEP (PLANES == 3 ? 1 : PLANES == 2 ? 2 : 4)
#define CHROMA_AT(frame, y, x) ((PLANES > 1 ? (y) / 2 : (y)) * frame.chroma_pitch + (x) / 2 * CHROMA_STEP)

// Four pixels of a row.
typedef struct {
  float4 red, green, blue;
} Colours;

INLINE Colours from_yuv(Source frame, float4 y, float4 u, float4 v) {
  const float4 luma = fmax(frame.luma.y * (y - frame.luma.x), frame.luma.z);
  u -= 128.0f;
  v -= 128.0f;
  const Colours rgb = {clamp(luma + frame.luma.w * v, 0.0f, 255.0f),
                       clamp(luma + frame.tints.x * u + frame.tints.y * v, 0.0f, 255.0f),
                       clamp(luma + frame.tints.z * u, 0.0f, 255.0f)};
  return rgb;
}

#define BYTES(p, at) (float4)((p)[(at).x], (p)[(at).y], (p)[(at).z], (p)[(at).w])

// Any four pixels.
INLINE Colours colours_at(Source frame, int4 y, int4 x) {
  const int4 at = y * frame.pitch + x * PIXEL_BYTES;
#if IS_YUV
  const int4 pair = CHROMA_AT(frame, y, x);
  return from_yuv(frame, BYTES(frame.pixels + FIRST, at), BYTES(frame.u, pair), BYTES(frame.v, pair));
#else
  const Colours rgb = {BYTES(frame.pixels + FIRST, at), BYTES(frame.pixels + SECOND, at),
                       BYTES(frame.pixels + THIRD, at)};
  return rgb;
#endif
}

// Four neighbours in a row from an even column on, which need fewer loads.
INLINE Colours colours_from(Source frame, int y, int x) {
  global const uchar* p = frame.pixels + y * frame.pitch + x * PIXEL_BYTES;
#if PIXEL_BYTES == 4
  const float16 all = convert_float16(vload16(0, p));
  const Colours rgb = {FIRST ? all.s26ae : all.s048c, all.s159d, FIRST ? all.s048c : all.s26ae};
#elif PIXEL_BYTES == 3
  const float16 all = convert_float16((uchar16)(vload8(0, p), vload4(2, p), (uchar4)0));
  const Colours rgb = {FIRST ? all.s258b : all.s0369, all.s147a, FIRST ? all.s0369 : all.s258b};
#else
#if PIXEL_BYTES == 2
  const float8 all = convert_float8(vload8(0, p));
  const float4 luma = FIRST ? all.odd : all.even;
#else
  const float4 luma = convert_float4(vload4(0, p));
#endif
#if IS_YUV
  const int4 pair = CHROMA_AT(frame, y, x) + (int4)(0, 0, CHROMA_STEP, CHROMA_STEP);
  const Colours rgb = from_yuv(frame, luma, BYTES(frame.u, pair), BYTES(frame.v, pair));
#else
  const Colours rgb = {luma, luma, luma};
#endif
#endif
  return rgb;
}

INLINE float4 weighted(Colours four, float4 weights) {
  return (float4)(dot(four.red, weights), dot(four.green, weights), dot(four.blue, weights), 0.0f);
}

// The two source pixels around a target pixel's centre, and the second one's share.
INLINE float neighbours(int index, int have, int want, int2* pair) {
  const long twice = max((2L * index + 1) * have - want, 0L);  // whole numbers keep 8K exact
  const int first = twice / (2L * want);
  *pair = (int2)(first, min(first + 1, have - 1));
  return (float)(twice % (2L * want)) / (2.0f * want);
}

INLINE float4 bilinear(Source frame, int4 source, int2 size, int x, int y) {
  int2 columns, rows;
  const float across = neighbours(x, source.z, size.x, &columns);
  const float down = neighbours(y, source.w, size.y, &rows);
  const Colours four = colours_at(frame, source.y + rows.xxyy, source.x + columns.xyxy);
#define CORNER(i) (float4)(four.red.i, four.green.i, four.blue.i, 0.0f)
  return mix(mix(CORNER(s0), CORNER(s1), across), mix(CORNER(s2), CORNER(s3), across), down);
}

// The source pixels under a triangle as wide as the shrink. Pixel i of the frame weighs
// 1 - |distance + (i - first) * step|.
typedef struct {
  int first, end;
  float distance, step;
} Window;

INLINE Window window(int index, int start, int have, int want) {
  // In whole numbers: a source pixel is 2 * want long, and a target pixel 2 * have.
  const long centre = (2L * index + 1) * have, reach = 2L * max(have, want);
  const int first = max(centre - reach + want, 0L) / (2L * want);
  const int end = min((centre + reach - 1 + want) / (2L * want), (long)have);
  const float distance = (float)((2L * first + 1) * want - centre) / reach;
  const Window found = {start + first, start + end, distance, 2.0f * want / reach};
  return found;
}

// Pillow's bilinear, which smooths as it shrinks.
INLINE float4 antialiased(Source frame, int4 source, int2 size, int x, int y) {
  const Window across = window(x, source.x, source.z, size.x);
  const Window down = window(y, source.y, source.w, size.y);
  float4 total = 0.0f;  // the three colours' weighted sums, and the sum of the weights
  for (int left = across.first & ~1; left < across.end; left += 4) {
    const int4 columns = left + (int4)(0, 1, 2, 3);
    const float4 t = across.distance + convert_float4(columns - across.first) * across.step;
    const int4 inside = columns >= across.first && columns < across.end;
    const float4 weights = select((float4)0.0f, 1.0f - fabs(t), inside);
    const bool at_row_end = frame.pitch / PIXEL_BYTES - left < 4;
    Colours sums = {(float4)0.0f, (float4)0.0f, (float4)0.0f};
    float row_weights = 0.0f;
    for (int row = down.first; row < down.end; ++row) {
      const float weight = 1.0f - fabs(down.distance + (row - down.first) * down.step);
      const Colours four = at_row_end ? colours_at(frame, (int4)row, min(columns, across.end - 1))
                                      : colours_from(frame, row, left);
      sums.red += weight * four.red;
      sums.green += weight * four.green;
      sums.blue += weight * four.blue;
      row_weights += weight;
    }
    total += weighted(sums, weights);
    total.w += dot((float4)row_weights, weights);
  }
  return total / total.w;
}

INLINE Source source_of(global const uchar* pixels, int rows, int pitch, global const int* words) {
  const int height = rows / 3 * 2, chroma_pitch = PLANES == 3 ? pitch / 2 : pitch;
  global const uchar* chroma = PLANES > 1 ? pixels + height * pitch : pixels;
  const int third = PLANES == 3 ? height / 2 * chroma_pitch : THIRD;
  const float8 figures = convert_float8(vload8(1, words)) * 1e-6f;
  const Source frame = {pixels, chroma + SECOND, chroma + third, pitch, chroma_pitch,
                        figures.lo, figures.hi};
  return frame;
}

kernel void frame(global const uchar* src, int rows, int pitch, int frame_step,
                  global const int* mappings, global dst_t* dst, int images, int channels,
                  int height, int width, int reversed, float fill, float mean0, float mean1,
                  float mean2, float scale0, float scale1, float scale2 OVERFLOW_PARAMETER) {
  Quad quad;
  if (!locate_real(&quad, dst, images, channels, height * width)) return;
  global const int* words = mappings + 16 * quad.image;
  const int4 source = vload4(0, words), target = vload4(1, words);
  const int x = quad.pixel % width - target.x, y = quad.pixel / width - target.y;

  float4 value = fill;
  if ((uint)x < (uint)target.z && (uint)y < (uint)target.w) {
    const Source frame = source_of(src + quad.image * frame_step, rows, pitch, words);
    const bool smooths = ANTIALIAS && any(source.zw > target.zw);
    value = smooths ? antialiased(frame, source, target.zw, x, y)
                    : bilinear(frame, source, target.zw, x, y);
    if (reversed) value = value.zyxw;
    if (channels == 1 && (IS_YUV || PIXEL_BYTES > 1))
      value = dot(value.xyz, (float3)(0.299f, 0.587f, 0.114f));
  }
  value = (value - (float4)(mean0, mean1, mean2, 0.0f)) * (float4)(scale0, scale1, scale2, 0.0f);
  WATCH_RESULT(value);
  store_quad(value, dst, quad, channels, height * width);
}
