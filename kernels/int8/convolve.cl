// Any int8 convolution. A work item makes PIXELS pixels of BLOCKS blocks of four channels.
//
// weights  [group][tap][word of four inputs][block][4 outputs], padded with zeros
// grid     (a group's blocks / BLOCKS, all images' pixels / PIXELS, groups)
// options  WORDS: 4 or 1 aligned words of inputs in a load, or 0 to gather bytes
//          ASYMMETRIC: 1 if the weights have zero points
// Inputs are multiplied as their code less 128, which `starts` makes up for.
#include "int8/dot.cl"
#include "int8/layer.cl"

#define SIGNS 0x80808080u
#define TOGETHER (WORDS == 4 ? 4 : 1)

// Bytes past `count` are zero.
INLINE uint4 load_words(global const uchar* p, bool inside, uint zero, int step, int count) {
#if WORDS == 4
  return (inside ? *(global const uint4*)p : (uint4)zero) ^ SIGNS;
#elif WORDS == 1
  return (inside ? *(global const uint*)p : zero) ^ SIGNS;
#else
  const uchar4 codes = inside ? gather_codes(p, step, count) : as_uchar4(zero);
  const uchar4 used = as_uchar4((char4)(0, 1, 2, 3) < (char4)min(count, 4));
  return (as_uint(codes) ^ SIGNS) & as_uint(used);
#endif
}

kernel void convolve(global const uint4* weights, LAYER_PARAMETERS) {
  const int block = get_global_id(0) * BLOCKS, first = get_global_id(1) * PIXELS;
  const int group = get_global_id(2), pixels = images * y_outputs * x_outputs;
  const int blocks = ceil_div(outputs, 4 * BLOCKS) * BLOCKS, words = ceil_div(channels, 4);
  if (block >= blocks || first >= pixels || group >= groups) return;
  const int slot = group * blocks + block;
  const uint zero = coding->zeros[0] * 0x01010101u;
  weights += group * y_taps * x_taps * words * blocks + block;

  int4 sums[PIXELS][BLOCKS];
  int totals[PIXELS], image[PIXELS], y[PIXELS], x[PIXELS];
  UNROLL for (int p = 0; p < PIXELS; ++p) {
    const int pixel = min(first + p, pixels - 1), row = pixel / x_outputs;
    image[p] = row / y_outputs, y[p] = row % y_outputs, x[p] = pixel % x_outputs, totals[p] = 0;
    UNROLL for (int b = 0; b < BLOCKS; ++b) sums[p][b] = 0;
  }
  for (int i = 0; i < y_taps; ++i) {
    for (int j = 0; j < x_taps; ++j) {
      int at[PIXELS];  // negative in the padding
      UNROLL for (int p = 0; p < PIXELS; ++p) {
        const int row = padded_index(y[p] * y_stride + i * y_gap - y_pad, y_size, padding);
        const int column = padded_index(x[p] * x_stride + j * x_gap - x_pad, x_size, padding);
        at[p] = min(row, column) < 0
                    ? -1
                    : item_at(STRIDES_OF(src), image[p], group * channels, row, column);
      }
      for (int c = 0; c < channels; c += 4 * TOGETHER) {
        uint given[PIXELS][4];
        UNROLL for (int p = 0; p < PIXELS; ++p) {
          const uint4 v = load_words(src + max(at[p], 0) + c * src_channel, at[p] >= 0, zero,
                                     src_channel, channels - c);
          given[p][0] = v.x, given[p][1] = v.y, given[p][2] = v.z, given[p][3] = v.w;
        }
        UNROLL for (int k = 0; k < TOGETHER; ++k, weights += blocks) {
          UNROLL for (int b = 0; b < BLOCKS; ++b) {
            const uint4 w = weights[b];
            UNROLL for (int p = 0; p < PIXELS; ++p) sums[p][b] = add_dots(sums[p][b], given[p][k], w);
          }
          UNROLL for (int p = 0; p < PIXELS * ASYMMETRIC; ++p) {
            totals[p] = add_dot(totals[p], given[p][k], 0x01010101u);
          }
        }
      }
    }
  }
  UNROLL for (int p = 0; p < PIXELS; ++p) {
    UNROLL for (int b = 0; b < BLOCKS; ++b) {
      const int channel = 4 * (block + b);
      if (first + p >= pixels || channel >= outputs) continue;
      // Unsigned, since the parts may wrap where their sum does not.
      uint4 sum = as_uint4(sums[p][b]) + as_uint4(starts[slot + b]);
      if (ASYMMETRIC) sum -= as_uint4(weight_zeros[slot + b]) * (uint)totals[p];
      finish(as_int4(sum), multipliers[slot + b], offsets[slot + b], coding,
             dst + item_at(STRIDES_OF(dst), image[p], group * outputs + channel, y[p], x[p]),
             dst_channel, outputs - channel);
    }
  }
}
