// The scalar f64 loops of the norms, for values that are out of range for the f32 vector loops.
#include "backend/cpu/normalization/norm_loops.h"

#include <numeric>

namespace kiln::detail::cpu {

RunMoments NormLoops::wide_moments(const float* x, std::int64_t count, bool centered) {
  const double mean = centered ? std::accumulate(x, x + count, 0.0) / static_cast<double>(count) : 0;
  double squares = 0;
  for (std::int64_t i = 0; i < count; ++i) squares += (x[i] - mean) * (x[i] - mean);
  return {mean, squares};
}

void NormLoops::wide_rescale(const float* x, std::int64_t count, WideRescaling rescaling, const float* weight,
                             const float* bias, float* out) {
  for (std::int64_t i = 0; i < count; ++i) {
    out[i] = static_cast<float>(rescaling.of(x[i]) * entry_or(weight, i, 1) + entry_or(bias, i, 0));
  }
}

GradientSums NormLoops::wide_sums(const float* x, const float* gradient, std::int64_t count, WideRescaling standardize,
                                  const float* weight, float* weight_sums, float* bias_sums) {
  GradientSums sums = {};
  for (std::int64_t i = 0; i < count; ++i) {
    const double projected = gradient[i] * standardize.of(x[i]);
    if (weight_sums != nullptr) {
      weight_sums[i] += static_cast<float>(projected);
      bias_sums[i] += gradient[i];
    }
    sums.plain += gradient[i] * entry_or(weight, i, 1);
    sums.projected += projected * entry_or(weight, i, 1);
  }
  return sums;
}

void NormLoops::wide_input_gradient(const float* x, const float* gradient, std::int64_t count, double scale,
                                    const float* weight, WideRescaling correction, float* out) {
  for (std::int64_t i = 0; i < count; ++i) {
    out[i] = static_cast<float>(gradient[i] * entry_or(weight, i, 1) * scale + correction.of(x[i]));
  }
}

}  // namespace kiln::detail::cpu
