// The two ways in which the CPU runs a norm, and the arithmetic on statistics that they share.
#pragma once

#include <cmath>
#include <cstdint>

#include "backend/cpu/normalization/norm_loops.h"
#include "backend/cpu/parallel/scratch.h"
#include "backend/normalization.h"

namespace kiln::detail::cpu {

/// A channel with fewer positions is not worth a loop of its own.
inline constexpr std::int64_t min_channel_run = 128;

/// The most samples whose terms are added up in f32.
inline constexpr std::int64_t max_summed_samples = 64;

/// Gives the elements of one set mean 0 and variance 1, as `(x - center) * scale + shift`.
struct Standardization {
  Standardization(const SetStatistics& statistics, double epsilon)
      : center(static_cast<float>(statistics.mean)),
        scale(1 / std::sqrt(statistics.variance + epsilon)),
        shift((center - statistics.mean) * scale) {}

  /// Followed by `* weight + bias`.
  WideRescaling then(double weight, double bias) const { return {center, scale * weight, shift * weight + bias}; }

  /// The part of the input's gradient that comes by way of the statistics, given the means of the `GradientSums`.
  WideRescaling correction(double plain, double projected) const { return then(-scale * projected, -scale * plain); }

  float center;
  double scale;
  double shift;
};

/// The sum for each channel of `terms`, which is [blocks, channels, positions].
Scratch<double> sum_by_channel(const float* terms, std::int64_t blocks, std::int64_t channels, std::int64_t positions);

// Set by set, each while it is in cache. This takes any norm.
void normalize_sets(const Normalization& norm, const NormalizationInputs& inputs, SetStatistics* statistics,
                    float* out);
void normalize_sets_backward(const Normalization& norm, const NormalizationInputs& inputs,
                             const SetStatistics* statistics, const float* gradient, const NormalizationGradients& out);

// In passes over the matrix [batch, channels * positions], for a batch norm whose sets have only short runs.
void normalize_columns(const Normalization& norm, const NormalizationInputs& inputs, SetStatistics* statistics,
                       float* out);
void normalize_columns_backward(const Normalization& norm, const NormalizationInputs& inputs,
                                const SetStatistics* statistics, const float* gradient,
                                const NormalizationGradients& out);

}  // namespace kiln::detail::cpu
