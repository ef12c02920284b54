// The f32 vector loops of the norms: along a run of elements, and across the columns of a batch norm.
#include "backend/cpu/normalization/normalization_kernels.h"

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "backend/cpu/simd/highway_config.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/normalization/normalization_kernels.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd/loops-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::detail::cpu::HWY_NAMESPACE {
namespace {

HWY_INLINE Floats rescaled(Floats x, const Rescaling& by) {
  return hn::MulAdd(x - splat(by.center), splat(by.scale), splat(by.shift));
}

/// The corrected two-pass algorithm. The first pass estimates the mean. The second, which reads from L1, sums the
/// deviations from that estimate and their squares, and the sum of the deviations corrects both results.
HWY_FLATTEN RunMoments moments_of_run(const float* x, std::int64_t count, bool centered) {
  const double inverse_size = 1 / static_cast<double>(count);
  float center = 0;
  if (centered) {
    Accumulators<float> total;
    for_each_vector_unrolled<float>(count, [&](std::int64_t i, auto part, int chain) HWY_ATTR {
      total.of[chain] = hn::MulAdd(part.read(x + i), splat(static_cast<float>(inverse_size)), total.of[chain]);
    });
    center = total.sum();
  }
  const std::int64_t ahead = prefetch_distance_for(count);
  Accumulators<float> deviations;
  Accumulators<float> squares;
  for_each_vector_unrolled<float>(count, [&](std::int64_t i, auto part, int chain) HWY_ATTR {
    const Floats deviation = part.read(x + i, center) - splat(center);
    deviations.of[chain] = deviations.of[chain] + deviation;
    squares.of[chain] = hn::MulAdd(deviation, deviation, squares.of[chain]);
    prefetch_to_l2(x, i + ahead);
  });
  const double excess = centered && std::isfinite(center) ? static_cast<double>(deviations.sum()) : 0;
  // Equal values must have a variance of exactly zero, and not the rounding error of `inverse_size`.
  const double total = squares.sum();
  const double about_mean = total - excess * excess * inverse_size;
  if (about_mean < total * 0x1p-40) [[unlikely]] {
    return {center + excess / static_cast<double>(count), 0};
  }
  return {center + excess * inverse_size, about_mean};
}

HWY_FLATTEN void rescale_run(const float* x, std::int64_t count, const Rescaling& by, const float* weight,
                             const float* bias, float* out) {
  const Rescaling rescaling = by;
  const std::int64_t ahead = prefetch_distance_for(count);
  for_each_vector<float>(count, [&](std::int64_t i, auto part) HWY_ATTR {
    Floats y = rescaled(part.read(x + i), rescaling);
    if (weight != nullptr) y = y * part.read(weight + i);
    if (bias != nullptr) y = y + part.read(bias + i);
    part.write(y, out + i);
    prefetch_to_l2(out, i + ahead);
  });
}

HWY_FLATTEN GradientSums sum_norm_gradient(const float* x, const float* gradient, std::int64_t count,
                                           const Rescaling& by, const float* weight, float* weight_sums,
                                           float* bias_sums) {
  const Rescaling standardize = by;
  const std::int64_t ahead = prefetch_distance_for(count);
  Accumulators<float> plain;
  Accumulators<float> projected;
  for_each_vector_unrolled<float>(count, [&](std::int64_t i, auto part, int chain) HWY_ATTR {
    const Floats standard = rescaled(part.read(x + i, standardize.center), standardize);
    Floats g = part.read(gradient + i);
    if (weight_sums != nullptr) {
      part.write(hn::MulAdd(g, standard, part.read(weight_sums + i)), weight_sums + i);
      part.write(g + part.read(bias_sums + i), bias_sums + i);
    }
    if (weight != nullptr) g = g * part.read(weight + i);
    plain.of[chain] = plain.of[chain] + g;
    projected.of[chain] = hn::MulAdd(g, standard, projected.of[chain]);
    prefetch_to_l2(x, i + ahead);
    prefetch_to_l2(gradient, i + ahead);
  });
  return {plain.sum(), projected.sum()};
}

HWY_FLATTEN void norm_input_gradient(const float* x, const float* gradient, std::int64_t count, float scale,
                                     const float* weight, const Rescaling& by, float* out) {
  const Rescaling correction = by;
  const std::int64_t ahead = prefetch_distance_for(count);
  for_each_vector<float>(count, [&](std::int64_t i, auto part) HWY_ATTR {
    Floats g = part.read(gradient + i);
    if (weight != nullptr) g = g * part.read(weight + i);
    part.write(hn::MulAdd(g, splat(scale), rescaled(part.read(x + i), correction)), out + i);
    prefetch_to_l2(out, i + ahead);
  });
}

HWY_FLATTEN void sum_norm_columns(NormColumns block, const float* x, const float* gradient, ColumnRescaling rescaling,
                                  float* plain, float* products) {
  std::fill_n(plain, block.width, 0.0F);
  std::fill_n(products, block.width, 0.0F);
  for (std::int64_t row = 0; row < block.rows; ++row) {
    for_each_vector<float>(block.width, [&](std::int64_t i, auto part) HWY_ATTR {
      const std::int64_t at = row * block.stride + i;
      const Floats deviation = part.read(x + at) - part.read(rescaling.center + i);
      const Floats g = gradient != nullptr ? part.read(gradient + at) : deviation;
      const Floats factor = gradient != nullptr ? deviation * part.read(rescaling.scale + i) : deviation;
      part.write(g + part.read(plain + i), plain + i);
      part.write(hn::MulAdd(g, factor, part.read(products + i)), products + i);
    });
  }
}

HWY_FLATTEN void rescale_norm_columns(NormColumns block, const float* x, const float* gradient,
                                      ColumnRescaling rescaling, float* out) {
  for (std::int64_t row = 0; row < block.rows; ++row) {
    for_each_vector<float>(block.width, [&](std::int64_t i, auto part) HWY_ATTR {
      const std::int64_t at = row * block.stride + i;
      const Floats deviation = part.read(x + at) - part.read(rescaling.center + i);
      Floats y = hn::MulAdd(deviation, part.read(rescaling.scale + i), part.read(rescaling.shift + i));
      if (gradient != nullptr) y = hn::MulAdd(part.read(gradient + at), part.read(rescaling.gradient_scale + i), y);
      part.write(y, out + at);
    });
  }
}

const NormalizationLoops* choose_normalization_loops() {
  static constexpr NormalizationLoops loops = {moments_of_run,      rescale_run,      sum_norm_gradient,
                                               norm_input_gradient, sum_norm_columns, rescale_norm_columns};
  return &loops;
}

}  // namespace
}  // namespace kiln::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kiln::detail::cpu {

HWY_EXPORT(choose_normalization_loops);

const NormalizationLoops& normalization_loops() { return *HWY_DYNAMIC_DISPATCH(choose_normalization_loops)(); }

}  // namespace kiln::detail::cpu
#endif
