// One output's sum, straight from the definition.
//
// A transform spreads a NaN or an infinity over its whole tile, and never turns one back into a
// finite value. So a kernel that ends a transform calls this for each result that is not finite.
#include "common/sizes.cl"
#include "common/tensors.cl"

#define LONGEST_RUN 256  // of terms that are added one by one, which keeps roundings small

// input    the layer's own, in `layout`, and in the type INPUT_TYPE, which is an option
// filters  the layer's own: float [output][input in its group][tap]
INLINE float window_sum(global const STORED(INPUT_TYPE)* input, int layout,
                        global const float* filters, Sizes size, int image, int channel, int y,
                        int x) {
  const int taps = size.kernel_y * size.kernel_x, first = channel / size.outputs * size.inputs;
  filters += channel * size.inputs * taps;
  const int runs = ceil_div(taps, LONGEST_RUN);
  float total = 0.0f;
  // Nothing changes a NaN, so an image that is full of them costs little.
  _Pragma("unroll 1") for (int run = 0; run < size.inputs * runs && !isnan(total); ++run) {
    const int c = run / runs, start = run % runs * LONGEST_RUN;
    float part = 0.0f;
    _Pragma("unroll 1") for (int tap = start; tap < min(taps, start + LONGEST_RUN); ++tap) {
      const int pixel = pixel_under(size, y, x, tap / size.kernel_x, tap % size.kernel_x);
      if (pixel < 0) continue;
      const int at = element_at(layout, image, first + c, pixel, all_inputs(size), in_plane(size));
      part += filters[c * taps + tap] * LOAD(INPUT_TYPE, input, at);
    }
    total += part;
  }
  return total;
}
