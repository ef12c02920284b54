// A batch norm of few positions, with vectors that run across the channels.
#include <algorithm>
#include <cmath>

#include "backend/cpu/normalization/norm_methods.h"
#include "backend/cpu/pieces.h"

namespace kiln::detail::cpu {
namespace {

/// The input as [batch, channels * positions], with coefficients for each column.
class ChannelColumns {
 public:
  struct Sums {
    Scratch<double> plain;
    Scratch<double> products;
  };

  ChannelColumns(const Normalization& norm, const float* x)
      : norm_(norm),
        x_(x),
        width_(norm.channels * norm.positions),
        bands_(ceil_div(norm.batch, max_summed_samples)),
        coefficients_(4 * width_) {}

  void set(std::int64_t channel, const Rescaling& rescaling, double gradient_scale = 0) {
    for (std::int64_t column = channel * norm_.positions; column < (channel + 1) * norm_.positions; ++column) {
      coefficients_[column] = rescaling.center;
      coefficients_[width_ + column] = rescaling.scale;
      coefficients_[2 * width_ + column] = rescaling.shift;
      coefficients_[3 * width_ + column] = static_cast<float>(gradient_scale);
    }
  }

  /// `NormalizationLoops::sum_columns` for each channel, about the centers that have been set.
  Sums sums(const float* gradient) const {
    const Scratch<float> plain(bands_ * width_);
    const Scratch<float> products(bands_ * width_);
    for_each_block([&](const NormColumns& block, std::int64_t band, std::int64_t column, std::int64_t at) {
      loops_.sum_columns(block, x_ + at, gradient != nullptr ? gradient + at : nullptr, coefficients_.data() + column,
                         &plain[band * width_ + column], &products[band * width_ + column]);
    });
    return {sum_by_channel(plain.data(), bands_, norm_.channels, norm_.positions),
            sum_by_channel(products.data(), bands_, norm_.channels, norm_.positions)};
  }

  void rescale(const float* gradient, float* out) const {
    for_each_block([&](const NormColumns& block, std::int64_t /*band*/, std::int64_t column, std::int64_t at) {
      const float* first = coefficients_.data() + column;
      loops_.rescale_columns(block, x_ + at, gradient != nullptr ? gradient + at : nullptr,
                             {first, first + width_, first + 2 * width_, first + 3 * width_}, out + at);
    });
  }

 private:
  /// Calls `task(block, band, column, offset)` for blocks whose coefficients stay in L1.
  void for_each_block(FunctionRef<void(const NormColumns&, std::int64_t, std::int64_t, std::int64_t)> task) const {
    const std::int64_t width = std::min<std::int64_t>(width_, 1024);
    const std::int64_t across = ceil_div(width_, width);
    const std::int64_t grain = ceil_div(piece_grain, width * std::min(norm_.batch, max_summed_samples));
    parallel_ranges(bands_ * across, grain, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t block = begin; block < end; ++block) {
        const std::int64_t row = block / across * max_summed_samples;
        const std::int64_t column = block % across * width;
        task({std::min(max_summed_samples, norm_.batch - row), std::min(width, width_ - column), width_},
             block / across, column, row * width_ + column);
      }
    });
  }

  const NormalizationLoops& loops_ = normalization_loops();
  const Normalization& norm_;
  const float* x_;
  std::int64_t width_;
  std::int64_t bands_;
  /// The four arrays of a `ColumnRescaling`.
  Scratch<float> coefficients_;
};

}  // namespace

void normalize_columns(const Normalization& norm, const NormalizationInputs& inputs, SetStatistics* statistics,
                       float* out) {
  ChannelColumns columns(norm, inputs.x);
  const double share = 1 / static_cast<double>(norm.set_size());
  for (std::int64_t channel = 0; channel < norm.channels; ++channel) columns.set(channel, {});
  const Scratch<double> totals = columns.sums(nullptr).plain;
  const auto estimate = [&](std::int64_t channel) { return static_cast<float>(totals[channel] * share); };
  for (std::int64_t channel = 0; channel < norm.channels; ++channel) columns.set(channel, {estimate(channel), 0, 0});

  const ChannelColumns::Sums distances = columns.sums(nullptr);
  for (std::int64_t channel = 0; channel < norm.channels; ++channel) {
    const double excess = std::isfinite(estimate(channel)) ? distances.plain[channel] * share : 0;
    const SetStatistics found = {estimate(channel) + excess,
                                 std::max(distances.products[channel] * share - excess * excess, 0.0)};
    if (statistics != nullptr) statistics[channel] = found;
    const Standardization standard(found, norm.epsilon);
    columns.set(channel, standard.then(entry_or(inputs.weight, channel, 1), entry_or(inputs.bias, channel, 0)));
  }
  columns.rescale(nullptr, out);
}

void normalize_columns_backward(const Normalization& norm, const NormalizationInputs& inputs,
                                const SetStatistics* statistics, const float* gradient,
                                const NormalizationGradients& out) {
  ChannelColumns columns(norm, inputs.x);
  for (std::int64_t channel = 0; channel < norm.channels; ++channel) {
    columns.set(channel, {static_cast<float>(statistics[channel].mean), 0, 0});
  }
  const ChannelColumns::Sums sums = columns.sums(gradient);
  for (std::int64_t channel = 0; channel < norm.channels; ++channel) {
    const Standardization standard(statistics[channel], norm.epsilon);
    const double plain = sums.plain[channel];
    const double projected = sums.products[channel] * standard.scale + plain * standard.shift;
    if (out.weight != nullptr) out.weight[channel] = static_cast<float>(projected);
    if (out.bias != nullptr) out.bias[channel] = static_cast<float>(plain);
    const double weight = entry_or(inputs.weight, channel, 1);
    const double share = weight / static_cast<double>(norm.set_size());
    columns.set(channel, standard.correction(plain * share, projected * share), standard.scale * weight);
  }
  if (out.x != nullptr) columns.rescale(gradient, out.x);
}

}  // namespace kiln::detail::cpu
