// The inner loops of the norms.
#pragma once

#include <cstdint>

namespace kiln::detail::cpu {

/// The mean of some elements, and the sum of their squared distances from it.
struct RunMoments {
  double mean;
  double squares;
};

/// `(x - center) * scale + shift`. Subtracting first loses nothing when the elements lie close to a large mean.
struct Rescaling {
  float center;
  float scale;
  float shift;
};

/// The sums of a gradient, and of its product with the standardized input.
struct GradientSums {
  double plain;
  double projected;
};

/// Adjacent columns of a matrix.
struct NormColumns {
  std::int64_t rows;
  std::int64_t width;
  std::int64_t stride;
};

/// A `Rescaling` for each column, and the factor of a gradient that is added to it.
struct ColumnRescaling {
  const float* center;
  const float* scale;
  const float* shift;
  const float* gradient_scale;
};

/// `weight` and `bias` have an entry for each element, or are null.
struct NormalizationLoops {
  /// Unless `centered`, the mean counts as zero.
  RunMoments (*moments)(const float* x, std::int64_t count, bool centered);
  /// `rescaling(x) * weight + bias`.
  void (*rescale)(const float* x, std::int64_t count, const Rescaling& rescaling, const float* weight,
                  const float* bias, float* out);
  /// Of `gradient * weight`. Unless they are null, it adds each element's terms, without the weight, to `weight_sums`
  /// and `bias_sums`.
  GradientSums (*sum_gradient)(const float* x, const float* gradient, std::int64_t count, const Rescaling& standardize,
                               const float* weight, float* weight_sums, float* bias_sums);
  /// `gradient * weight * scale + correction(x)`.
  void (*input_gradient)(const float* x, const float* gradient, std::int64_t count, float scale, const float* weight,
                         const Rescaling& correction, float* out);

  /// For each column, the sums of `gradient` and of `gradient * (x - center) * scale`. A null gradient means
  /// `x - center`, and no scale.
  void (*sum_columns)(NormColumns block, const float* x, const float* gradient, ColumnRescaling rescaling, float* plain,
                      float* products);
  /// `gradient` may be null.
  void (*rescale_columns)(NormColumns block, const float* x, const float* gradient, ColumnRescaling rescaling,
                          float* out);
};

const NormalizationLoops& normalization_loops();

}  // namespace kiln::detail::cpu
