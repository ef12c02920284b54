// The f32 vector loops of the norms.
#pragma once

#include <cstdint>

namespace kiln::detail::cpu {

/// The mean of some elements, and the sum of their squared deviations from it.
struct RunMoments {
  double mean;
  double squares;
};

/// The map `(x - center) * scale + shift`. Subtracting first keeps the accuracy of elements that lie close to a large
/// mean.
struct Rescaling {
  float center;
  float scale;
  float shift;
};

/// `plain` is the sum of a gradient, and `projected` is the sum of its products with the standardized input.
struct GradientSums {
  double plain;
  double projected;
};

/// A block of adjacent columns of a matrix whose row stride is `stride`.
struct NormColumns {
  std::int64_t rows;
  std::int64_t width;
  std::int64_t stride;
};

/// A `Rescaling` for each column, and the factor by which a gradient is multiplied before it is added to the result.
struct ColumnRescaling {
  const float* center;
  const float* scale;
  const float* shift;
  const float* gradient_scale;
};

/// In these loops, `weight` and `bias` have one entry for each element, or are null.
struct NormalizationLoops {
  /// Computes the moments of `x`. Unless `centered`, the mean is taken as zero, as in an RMS norm.
  RunMoments (*moments)(const float* x, std::int64_t count, bool centered);
  /// Writes `rescaling(x) * weight + bias`.
  void (*rescale)(const float* x, std::int64_t count, const Rescaling& rescaling, const float* weight,
                  const float* bias, float* out);
  /// Returns the `GradientSums` of `gradient * weight`. Unless `weight_sums` and `bias_sums` are null, it also adds
  /// each element's terms of the gradients of the weight and the bias to them.
  GradientSums (*sum_gradient)(const float* x, const float* gradient, std::int64_t count, const Rescaling& standardize,
                               const float* weight, float* weight_sums, float* bias_sums);
  /// Writes `gradient * weight * scale + correction(x)`.
  void (*input_gradient)(const float* x, const float* gradient, std::int64_t count, float scale, const float* weight,
                         const Rescaling& correction, float* out);

  /// For each column, writes the sum of `gradient` to `plain`, and the sum of `gradient * (x - center) * scale` to
  /// `products`. If `gradient` is null, it writes the sums of `x - center` and of its square.
  void (*sum_columns)(NormColumns block, const float* x, const float* gradient, ColumnRescaling rescaling, float* plain,
                      float* products);
  /// Writes `rescaling(x)` for each column, plus `gradient * gradient_scale` unless `gradient` is null.
  void (*rescale_columns)(NormColumns block, const float* x, const float* gradient, ColumnRescaling rescaling,
                          float* out);
};

const NormalizationLoops& normalization_loops();

}  // namespace kiln::detail::cpu
