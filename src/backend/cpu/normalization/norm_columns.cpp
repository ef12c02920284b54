// Batch norm for inputs with few positions for each channel, with vectors that run across the channels. These loops
// work only in f32, so a channel whose values are out of their range is afterwards computed again by `normalize_sets`.
#include <algorithm>
#include <cmath>

#include "backend/cpu/normalization/norm_methods.h"
#include "backend/cpu/parallel/pieces.h"
#include "core/memory/allocator.h"

namespace kiln::detail::cpu {
namespace {

/// Views the input as a matrix [batch, channels * positions], and holds the coefficients of each column.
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

  /// Runs `NormalizationLoops::sum_columns` with the centers and scales that have been set, and adds up its results by
  /// channel.
  Sums sums(const float* gradient) const {
    const Scratch<float> plain(bands_ * width_);
    const Scratch<float> products(bands_ * width_);
    for_each_block([&](const NormColumns& block, std::int64_t band, std::int64_t column, std::int64_t at) {
      loops_.sum_columns(block, x_ + at, gradient != nullptr ? gradient + at : nullptr, rescaling_from(column),
                         &plain[band * width_ + column], &products[band * width_ + column]);
    });
    return {sum_by_channel(plain.data(), bands_, norm_.channels, norm_.positions),
            sum_by_channel(products.data(), bands_, norm_.channels, norm_.positions)};
  }

  void rescale(const float* gradient, float* out) const {
    for_each_block([&](const NormColumns& block, std::int64_t /*band*/, std::int64_t column, std::int64_t at) {
      loops_.rescale_columns(block, x_ + at, gradient != nullptr ? gradient + at : nullptr, rescaling_from(column),
                             out + at);
    });
  }

 private:
  ColumnRescaling rescaling_from(std::int64_t column) const {
    const float* first = coefficients_.data() + column;
    return {first, first + width_, first + 2 * width_, first + 3 * width_};
  }

  /// Calls `task(block, band, column, offset)` in parallel for blocks of the matrix whose coefficients fit in L1.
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

template <class T>
T* entry_at(T* entries, std::int64_t channel) {
  return entries != nullptr ? entries + channel : nullptr;
}

/// A contiguous copy of one channel, described as a norm with a single set.
struct ChannelCopy {
  ChannelCopy(const Normalization& of, const NormalizationInputs& all, std::int64_t index)
      : whole(of),
        channel(index),
        norm{.positions = of.set_size(), .across_batch = true, .epsilon = of.epsilon},
        x(gathered(all.x)),
        inputs{x.data(), entry_at(all.weight, channel), entry_at(all.bias, channel)} {}

  std::int64_t start_of(std::int64_t sample) const { return (sample * whole.channels + channel) * whole.positions; }

  Scratch<float> gathered(const float* from) const {
    Scratch<float> elements(norm.positions);
    for (std::int64_t sample = 0; sample < whole.batch; ++sample) {
      std::copy_n(from + start_of(sample), whole.positions, &elements[sample * whole.positions]);
    }
    return elements;
  }

  void scatter(const Scratch<float>& elements, float* to) const {
    for (std::int64_t sample = 0; sample < whole.batch; ++sample) {
      std::copy_n(&elements[sample * whole.positions], whole.positions, to + start_of(sample));
    }
  }

  const Normalization& whole;
  std::int64_t channel;
  Normalization norm;
  Scratch<float> x;
  NormalizationInputs inputs;
};

/// Calls `task` for each of `channels`, with a copy of that channel and a buffer for its results.
void for_each_channel_copy(const Normalization& norm, const NormalizationInputs& inputs,
                           const PoolVector<std::int64_t>& channels,
                           FunctionRef<void(const ChannelCopy&, const Scratch<float>&)> task) {
  if (channels.empty()) return;
  parallel_sets(std::ssize(channels), norm.set_size(), [&](std::int64_t begin, std::int64_t end) {
    const Scratch<float> results(norm.set_size());
    for (std::int64_t i = begin; i < end; ++i) task({norm, inputs, channels[static_cast<std::size_t>(i)]}, results);
  });
}

}  // namespace

void normalize_columns(const Normalization& norm, const NormalizationInputs& inputs, SetStatistics* statistics,
                       float* out) {
  ChannelColumns columns(norm, inputs.x);
  const auto size = static_cast<double>(norm.set_size());
  for (std::int64_t channel = 0; channel < norm.channels; ++channel) columns.set(channel, {});
  const Scratch<double> totals = columns.sums(nullptr).plain;
  const auto estimate = [&](std::int64_t channel) { return static_cast<float>(totals[channel] / size); };
  for (std::int64_t channel = 0; channel < norm.channels; ++channel) columns.set(channel, {estimate(channel), 0, 0});

  const ChannelColumns::Sums deviations = columns.sums(nullptr);
  PoolVector<std::int64_t> out_of_range;
  for (std::int64_t channel = 0; channel < norm.channels; ++channel) {
    const double excess = deviations.plain[channel] / size;
    const SetStatistics found = {estimate(channel) + excess,
                                 std::max(deviations.products[channel] / size - excess * excess, 0.0)};
    if (statistics != nullptr) statistics[channel] = found;
    const WideRescaling rescaling = Standardization(found, norm.epsilon)
                                        .then(entry_or(inputs.weight, channel, 1), entry_or(inputs.bias, channel, 0));
    columns.set(channel, rescaling.rounded());
    if (!squares_fit_f32(found.variance * size, size, norm.epsilon) || !rescaling.fits_f32())
      out_of_range.push_back(channel);
  }
  columns.rescale(nullptr, out);
  for_each_channel_copy(norm, inputs, out_of_range, [&](const ChannelCopy& copy, const Scratch<float>& results) {
    normalize_sets(copy.norm, copy.inputs, entry_at(statistics, copy.channel), results.data());
    copy.scatter(results, out);
  });
}

void normalize_columns_backward(const Normalization& norm, const NormalizationInputs& inputs,
                                const SetStatistics* statistics, const float* gradient,
                                const NormalizationGradients& out) {
  ChannelColumns columns(norm, inputs.x);
  for (std::int64_t channel = 0; channel < norm.channels; ++channel) {
    columns.set(channel, Standardization(statistics[channel], norm.epsilon).then(1, 0).rounded());
  }
  const ChannelColumns::Sums sums = columns.sums(gradient);
  PoolVector<std::int64_t> out_of_range;
  for (std::int64_t channel = 0; channel < norm.channels; ++channel) {
    const Standardization standard(statistics[channel], norm.epsilon);
    const double plain = sums.plain[channel];
    const double projected = sums.products[channel] + plain * standard.shift;
    if (out.weight != nullptr) out.weight[channel] = static_cast<float>(projected);
    if (out.bias != nullptr) out.bias[channel] = static_cast<float>(plain);
    const double weight = entry_or(inputs.weight, channel, 1);
    const double weight_over_size = weight / static_cast<double>(norm.set_size());
    // If a sum has overflowed, the correction is not finite, and the channel is computed again.
    const WideRescaling correction = standard.correction(plain * weight_over_size, projected * weight_over_size);
    columns.set(channel, correction.rounded(), standard.scale * weight);
    if (!factor_fits_f32(standard.scale) || !factor_fits_f32(standard.scale * weight) || !correction.fits_f32()) {
      out_of_range.push_back(channel);
    }
  }
  if (out.x != nullptr) columns.rescale(gradient, out.x);
  for_each_channel_copy(norm, inputs, out_of_range, [&](const ChannelCopy& copy, const Scratch<float>& results) {
    const NormalizationGradients to = {out.x != nullptr ? results.data() : nullptr, entry_at(out.weight, copy.channel),
                                       entry_at(out.bias, copy.channel)};
    normalize_sets_backward(copy.norm, copy.inputs, statistics + copy.channel, copy.gathered(gradient).data(), to);
    if (out.x != nullptr) copy.scatter(results, out.x);
  });
}

}  // namespace kiln::detail::cpu
