// Layer, RMS, group and batch norm on the CPU. All of them normalize a tensor [batch, channels, positions] in *sets*:
// the elements that share a mean and a variance. A set is a row in a layer norm, a group of channels of one sample in a
// group norm, and a channel of the whole batch in a batch norm. normalization.cpp chooses between two methods:
//
// - norm_sets.cpp computes the statistics of one set, and then normalizes the set while it is still in cache.
// - norm_columns.cpp runs vectors across the channels, for a batch norm with few positions.
//
// Their vector loops are in normalization_kernels.cpp, and norm_loops.h adds a fallback in f64. This file declares the
// two methods and the arithmetic on statistics that they share.
#pragma once

#include <cmath>
#include <cstdint>

#include "backend/cpu/normalization/norm_loops.h"
#include "backend/cpu/parallel/scratch.h"
#include "backend/normalization.h"

namespace kiln::detail::cpu {

/// A channel with fewer positions than this is too short for a vector loop of its own.
inline constexpr std::int64_t min_channel_run = 128;

/// The most samples whose terms are summed in f32. Those partial sums are then added in f64.
inline constexpr std::int64_t max_summed_samples = 64;

/// The coefficients that give one set mean 0 and variance 1, as `(x - center) * scale + shift`.
struct Standardization {
  Standardization(const SetStatistics& statistics, double epsilon)
      : center(static_cast<float>(statistics.mean)),
        scale(1 / std::sqrt(statistics.variance + epsilon)),
        shift((center - statistics.mean) * scale) {}

  /// The coefficients for this standardization followed by `* weight + bias`.
  WideRescaling then(double weight, double bias) const { return {center, scale * weight, shift * weight + bias}; }

  /// The part of the input's gradient that flows through the mean and the variance, as a function of `x`. The arguments
  /// are the set's `GradientSums` divided by its size.
  WideRescaling correction(double plain, double projected) const { return then(-scale * projected, -scale * plain); }

  float center;
  double scale;
  double shift;
};

/// Sums `terms`, which is [blocks, channels, positions], over its blocks and positions.
Scratch<double> sum_by_channel(const float* terms, std::int64_t blocks, std::int64_t channels, std::int64_t positions);

// These two work on one set at a time, while it is in cache. They handle any norm.
void normalize_sets(const Normalization& norm, const NormalizationInputs& inputs, SetStatistics* statistics,
                    float* out);
void normalize_sets_backward(const Normalization& norm, const NormalizationInputs& inputs,
                             const SetStatistics* statistics, const float* gradient, const NormalizationGradients& out);

// These two make passes over the matrix [batch, channels * positions], for a batch norm with few positions.
void normalize_columns(const Normalization& norm, const NormalizationInputs& inputs, SetStatistics* statistics,
                       float* out);
void normalize_columns_backward(const Normalization& norm, const NormalizationInputs& inputs,
                                const SetStatistics* statistics, const float* gradient,
                                const NormalizationGradients& out);

}  // namespace kiln::detail::cpu
