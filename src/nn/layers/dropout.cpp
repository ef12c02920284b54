#include "kiln/nn/dropout.h"

#include "core/fail.h"
#include "ops/operators.h"

namespace kiln {

nn::Dropout::Dropout(double probability) : probability_(probability) {
  if (!(probability >= 0 && probability <= 1))
    detail::fail<ValueError>("Dropout: the probability {} is not from 0 to 1", probability);
}

AnyTensor detail::channel_dropout(const AnyTensor& x, int spatial_axes, double probability, bool training) {
  require_rank("ChannelDropout", x, spatial_axes + 1, spatial_axes + 2,
               "the input is [batch, channels, N sizes] or one sample");
  if (!training || probability == 0) return plain(x).clone();
  Shape channels = x.shape();
  for (int axis = 1; axis <= spatial_axes; ++axis) channels[-axis] = 1;
  const AnyTensor ones = full("ChannelDropout", channels, 1, Float, {arithmetic_dtype(x.dtype()), x.device()});
  return in_dtype(x * dropout(ones, probability, {}), plain_dtype(x.dtype()));
}

}  // namespace kiln
