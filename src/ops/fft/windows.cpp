// Windows and frequencies: vectors that the host computes in f64, and rounds once.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "kiln/fft.h"
#include "ops/checks.h"
#include "ops/kernel_operands.h"
#include "ops/operators.h"
#include "ops/transfer.h"

namespace kiln::detail {
namespace {

Tensor<1> tabulated_vector(const char* operation, std::int64_t size, const TensorOptions& options,
                           FunctionRef<double(std::int64_t)> entry) {
  const DType dtype = checked_dtype(operation, options.dtype, Float);
  checked_count(operation, {size});
  const AnyTensor table = fusion::allocated({size}, DType::f64, Device::cpu());
  const DefaultFloatingPointMode mode;
  auto* entries = first_element<double>(table);
  for (std::int64_t i = 0; i < size; ++i) entries[i] = entry(i);
  return typed<1>(on_device(in_dtype(table, dtype), options.device));
}

/// `rise` gives the window's first half, for `t` from 0 to 0.5. The second mirrors it exactly.
Tensor<1> mirrored_window(const char* operation, std::int64_t size, const fft::WindowOptions& options,
                          FunctionRef<double(double)> rise) {
  return tabulated_vector(operation, size, {options.dtype, options.device}, [&](std::int64_t i) {
    const std::int64_t period = options.periodic ? size : size - 1;
    return size == 1 ? 1 : rise(static_cast<double>(std::min(i, period - i)) / static_cast<double>(period));
  });
}

/// The Hann window. The other sums of cosines are polynomials in it, and so lose no digits near their ends.
double hann_at(double t) {
  const double sine = std::sin(std::numbers::pi * t);
  return sine * sine;
}

/// `exp(-x) * I0(x)`, from the power series, or for a large `x` from the asymptotic one.
double scaled_bessel_i0(double x) {
  const bool is_large = x > 25;
  double sum = 1;
  double term = 1;
  for (int i = 1; term > 1e-17 * sum; ++i) {
    const double k = i;
    term *= is_large ? (2 * k - 1) * (2 * k - 1) / (8 * k) / x : x * x / (4 * k * k);
    sum += term;
  }
  return is_large ? sum / std::sqrt(2 * std::numbers::pi) / std::sqrt(x) : sum * std::exp(-x);
}

Tensor<1> fft_frequencies(const char* operation, std::int64_t size, bool is_halved, double spacing,
                          const TensorOptions& options) {
  if (size < 1) fail<ValueError>("{}: size {}: a transform needs at least one point", operation, size);
  if (spacing == 0 || !std::isfinite(spacing)) {
    fail<ValueError>("{}: spacing {}: it must be finite and not zero", operation, spacing);
  }
  return tabulated_vector(operation, is_halved ? size / 2 + 1 : size, options, [&](std::int64_t k) {
    return static_cast<double>(is_halved || k < size - k ? k : k - size) / (static_cast<double>(size) * spacing);
  });
}

}  // namespace
}  // namespace kiln::detail

namespace kiln::fft {

Tensor<1> fftfreq(detail::Size size, double spacing, const TensorOptions& options) {
  return detail::fft_frequencies("fftfreq", size, false, spacing, options);
}

Tensor<1> rfftfreq(detail::Size size, double spacing, const TensorOptions& options) {
  return detail::fft_frequencies("rfftfreq", size, true, spacing, options);
}

Tensor<1> hann_window(detail::Size size, const WindowOptions& options) {
  return detail::mirrored_window("hann_window", size, options, [](double t) { return detail::hann_at(t); });
}

Tensor<1> hamming_window(detail::Size size, const WindowOptions& options) {
  return detail::mirrored_window("hamming_window", size, options,
                                 [](double t) { return 0.08 + 0.92 * detail::hann_at(t); });
}

Tensor<1> blackman_window(detail::Size size, const WindowOptions& options) {
  return detail::mirrored_window("blackman_window", size, options, [](double t) {
    const double hann = detail::hann_at(t);
    return hann * (0.36 + 0.64 * hann);
  });
}

Tensor<1> bartlett_window(detail::Size size, const WindowOptions& options) {
  return detail::mirrored_window("bartlett_window", size, options, [](double t) { return 2 * t; });
}

Tensor<1> kaiser_window(detail::Size size, double beta, const WindowOptions& options) {
  if (beta < 0 || !std::isfinite(beta)) {
    detail::fail<ValueError>("kaiser_window: beta {}: it must be finite and not negative", beta);
  }
  return detail::mirrored_window("kaiser_window", size, options, [beta](double t) {
    const double x = beta * std::sqrt(4 * t * (1 - t));
    return std::exp(x - beta) * detail::scaled_bessel_i0(x) / detail::scaled_bessel_i0(beta);
  });
}

}  // namespace kiln::fft
