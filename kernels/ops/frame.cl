// The image stage: colour conversion, crop, bilinear resize and normalisation in one pass.
//
// boxes  the source box in the frame, then the target box in dst, each x, y, width, height
#include "ops/quads.cl"

// In the frame's own channel order; NV12 gives RGB by BT.601 in limited range.
INLINE float4 colour(global const uchar* frame, global const uchar* chroma, int pitch,
                     int pixel_bytes, int y, int x) {
  global const uchar* p = frame + y * pitch + x * pixel_bytes;
  if (pixel_bytes == 3) return (float4)(p[0], p[1], p[2], 0.0f);
  if (!chroma) return (float)p[0];
  const float2 uv = convert_float2(vload2(x / 2, chroma + y / 2 * pitch)) - 128.0f;
  const float4 tint = (float4)(1.596f * uv.y, -0.391f * uv.x - 0.813f * uv.y, 2.018f * uv.x, 0.0f);
  return clamp(1.164f * fmax(p[0] - 16.0f, 0.0f) + tint, 0.0f, 255.0f);
}

// The two source pixels around a target pixel's centre, and the second one's share.
INLINE float neighbours(int index, int have, int want, int* first, int* second) {
  const long twice = max((2L * index + 1) * have - want, 0L);  // whole numbers keep 8K exact
  *first = twice / (2L * want);
  *second = min(*first + 1, have - 1);
  return (float)(twice % (2L * want)) / (2.0f * want);
}

kernel void frame(global const uchar* src, int rows, int pitch, global const int* boxes,
                  global dst_t* dst, int images, int channels, int height, int width,
                  int pixel_bytes, int is_nv12, int reversed, float fill, float mean0, float mean1,
                  float mean2, float scale0, float scale1, float scale2) {
  Quad quad;
  if (!locate_real(&quad, dst, images, channels, height * width)) return;
  const int4 source = vload4(0, boxes), target = vload4(1, boxes);
  const int x = quad.pixel % width - target.x, y = quad.pixel / width - target.y;

  float4 value = fill;
  if ((uint)x < (uint)target.z && (uint)y < (uint)target.w) {
    src += quad.image * rows * pitch;
    global const uchar* chroma = is_nv12 ? src + rows / 3 * 2 * pitch : 0;
    int x0, x1, y0, y1;
    const float across = neighbours(x, source.z, target.z, &x0, &x1);
    const float down = neighbours(y, source.w, target.w, &y0, &y1);
#define AT(row, column) colour(src, chroma, pitch, pixel_bytes, source.y + row, source.x + column)
    value = mix(mix(AT(y0, x0), AT(y0, x1), across), mix(AT(y1, x0), AT(y1, x1), across), down);
    if (reversed) value = value.zyxw;
  }
  value = (value - (float4)(mean0, mean1, mean2, 0.0f)) * (float4)(scale0, scale1, scale2, 0.0f);
  store_quad(value, dst, quad, channels, height * width);
}
