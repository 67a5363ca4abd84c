// How every convolution ends: activation(sum + bias + residual), stored in the output's form.
//
// A kernel declares EPILOGUE_PARAMETERS and passes EPILOGUE to one of the functions below.
// bias      float, padded to the output's stored channels and to a multiple of four
// residual  in the output's form, or null
#include "common/activation.cl"
#include "common/overflow.cl"
#include "common/tensors.cl"

#define EPILOGUE_PARAMETERS \
  global const float* restrict bias, global const dst_t* restrict residual, \
      ACTIVATION_PARAMETERS OVERFLOW_PARAMETER
#define EPILOGUE bias, residual, ACTIVATION OVERFLOW

// Applies `function`, which is activate or activate4.
#define ACTIVATE_WATCHING(function, sum) \
  WATCH_SUM(sum);                        \
  sum = function(sum, ACTIVATION);       \
  WATCH_SIZE(sum)

// One element of a real channel, at dst_at(...).
INLINE void finish(float sum, global dst_t* dst, int at, int channel, EPILOGUE_PARAMETERS) {
  sum += bias[channel];
  if (residual) sum += LOAD(DST_TYPE, residual, at);
  ACTIVATE_WATCHING(activate, sum);
  STORE(DST_TYPE, sum, dst, at);
}

// Four channels of a pixel, from a multiple of four below stored_channels. Zeroes spare lanes.
INLINE void finish_channels(float4 sum, global dst_t* dst, int image, int channel, int pixel,
                            int channels, int pixels, EPILOGUE_PARAMETERS) {
  sum += LOAD4(FLOAT32, bias, channel);
  if (residual) sum += load_dst_channels(residual, image, channel, pixel, channels, pixels);
  ACTIVATE_WATCHING(activate4, sum);
  store_dst_channels(sum, dst, image, channel, pixel, channels, pixels);
}
