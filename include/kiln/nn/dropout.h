/// \file
/// Layers that zero a random part of their input while they are training, and scale the rest to keep its mean.
#pragma once

#include "kiln/nn/module.h"
#include "kiln/sampling.h"

namespace kiln {
namespace detail {

AnyTensor channel_dropout(const AnyTensor& x, int spatial_axes, double probability, bool training);

}  // namespace detail

namespace nn {

/// Drops single elements. Throws `ValueError` unless the probability is from 0 to 1.
class Dropout {
 public:
  explicit Dropout(double probability = 0.5);

  template <int Rank, Kind K>
  [[nodiscard]] auto operator()(const Tensor<Rank, K>& x) const {
    return kiln::dropout(x, probability_, {.training = training});
  }

  double probability() const { return probability_; }

  Training training;

 private:
  double probability_;
  KILN_MODULE(training)
};

/// Drops whole channels of [batch, channels, N sizes], or of one sample without the batch axis.
template <int N>
class ChannelDropout : public Dropout {
 public:
  using Dropout::Dropout;

  template <int Rank, Kind K>
  [[nodiscard]] auto operator()(const Tensor<Rank, K>& x) const {
    KILN_REQUIRE_RANK("ChannelDropout", x, N + 1, N + 2,
                      "dropout of channels needs an input [batch, channels, N sizes] or [channels, N sizes]");
    return detail::typed<Rank, K>(
        detail::channel_dropout(detail::float_operand("ChannelDropout", x), N, probability(), training));
  }
};

using Dropout1d = ChannelDropout<1>;
using Dropout2d = ChannelDropout<2>;
using Dropout3d = ChannelDropout<3>;

}  // namespace nn
}  // namespace kiln
