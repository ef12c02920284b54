// The inner loops of the norms, made safe for values of any magnitude. They call the f32 vector loops unless a sum or a
// coefficient would overflow or underflow in f32. In that rare case they use scalar loops in f64, whose range holds the
// square of any f32.
#pragma once

#include <cmath>
#include <cstdint>
#include <limits>

#include "backend/cpu/normalization/normalization_kernels.h"

namespace kiln::detail::cpu {

inline double entry_or(const float* entries, std::int64_t i, double absent) {
  return entries != nullptr ? entries[i] : absent;
}

/// Whether `factor` can be rounded to f32 without overflow or underflow.
inline bool factor_fits_f32(double factor) { return factor == 0 || std::isnormal(static_cast<float>(factor)); }

/// Whether the f32 sum of `count` squares has not overflowed, and has lost nothing to underflow that matters beside
/// `epsilon`.
inline bool squares_fit_f32(double squares, double count, double epsilon) {
  return std::isfinite(squares) && squares >= (0x1p-100 - epsilon) * count;
}

/// A `Rescaling` whose scale and shift are still in f64.
struct WideRescaling {
  bool fits_f32() const {
    // With a center up to this bound, `x - center` cannot overflow.
    return std::abs(center) <= 0x1p100F && factor_fits_f32(scale) &&
           std::abs(shift) <= std::numeric_limits<float>::max();
  }

  Rescaling rounded() const { return {center, static_cast<float>(scale), static_cast<float>(shift)}; }
  double of(double x) const { return (x - center) * scale + shift; }

  float center;
  double scale;
  double shift;
};

/// Each function does what the one of the same name in `NormalizationLoops` does. Sums are written to `out` instead of
/// being returned. Merging the return values of two branches would pass them through the stack, which costs a short row
/// a third of its time.
class NormLoops {
 public:
  void moments(const float* x, std::int64_t count, bool centered, double epsilon, RunMoments& out) const {
    out = vectors_.moments(x, count, centered);
    if (!squares_fit_f32(out.squares, static_cast<double>(count), epsilon)) out = wide_moments(x, count, centered);
  }

  void rescale(const float* x, std::int64_t count, const WideRescaling& rescaling, const float* weight,
               const float* bias, float* out) const {
    if (rescaling.fits_f32()) return vectors_.rescale(x, count, rescaling.rounded(), weight, bias, out);
    wide_rescale(x, count, rescaling, weight, bias, out);
  }

  void sum_gradient(const float* x, const float* gradient, std::int64_t count, const WideRescaling& standardize,
                    const float* weight, float* weight_sums, float* bias_sums, GradientSums& out) const {
    if (standardize.fits_f32()) {
      out = vectors_.sum_gradient(x, gradient, count, standardize.rounded(), weight, weight_sums, bias_sums);
      if (std::isfinite(out.plain + out.projected)) return;
      weight_sums = bias_sums = nullptr;  // they have their terms
    }
    out = wide_sums(x, gradient, count, standardize, weight, weight_sums, bias_sums);
  }

  void input_gradient(const float* x, const float* gradient, std::int64_t count, double scale, const float* weight,
                      const WideRescaling& correction, float* out) const {
    if (factor_fits_f32(scale) && correction.fits_f32()) {
      return vectors_.input_gradient(x, gradient, count, static_cast<float>(scale), weight, correction.rounded(), out);
    }
    wide_input_gradient(x, gradient, count, scale, weight, correction, out);
  }

 private:
  static RunMoments wide_moments(const float* x, std::int64_t count, bool centered);
  static void wide_rescale(const float* x, std::int64_t count, WideRescaling rescaling, const float* weight,
                           const float* bias, float* out);
  static GradientSums wide_sums(const float* x, const float* gradient, std::int64_t count, WideRescaling standardize,
                                const float* weight, float* weight_sums, float* bias_sums);
  static void wide_input_gradient(const float* x, const float* gradient, std::int64_t count, double scale,
                                  const float* weight, WideRescaling correction, float* out);

  const NormalizationLoops& vectors_ = normalization_loops();
};

}  // namespace kiln::detail::cpu
