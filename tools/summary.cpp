#include "summary.h"

#include <algorithm>
#include <cmath>
#include <complex>
#include <concepts>
#include <limits>

#include "pieces.h"

namespace kiln::command {
namespace {

/// As `Pieces`, for the magnitudes of a complex tensor. That of an element with a NaN in either part is NaN.
class Magnitudes {
 public:
  explicit Magnitudes(const AnyTensor& z) : pieces_(z) {}

  std::vector<double> next() {
    std::vector<double> magnitudes;
    for (const std::complex<double> z : pieces_.next()) {
      const bool has_nan = std::isnan(z.real()) || std::isnan(z.imag());
      magnitudes.push_back(has_nan ? std::numeric_limits<double>::quiet_NaN() : std::abs(z));
    }
    return magnitudes;
  }

 private:
  Pieces<std::complex<double>> pieces_;
};

template <class T, class Reader = Pieces<T>>
Summary summarize_as(const AnyTensor& x) {
  Summary summary;
  T least = std::numeric_limits<T>::max();
  T greatest = std::numeric_limits<T>::lowest();
  Reader first_pass(x);
  for (auto piece = first_pass.next(); !piece.empty(); piece = first_pass.next()) {
    for (const T value : piece) {
      if (std::isfinite(value)) {
        least = std::min(least, value);
        greatest = std::max(greatest, value);
      } else {
        ++(std::isnan(value) ? summary.nans : summary.infinities);
      }
    }
  }
  const std::int64_t count = x.size() - summary.nans - summary.infinities;
  if (count == 0) return summary;

  // Near the largest f64, sums and differences are finite only when scaled down.
  const auto low = static_cast<double>(least);
  const auto high = static_cast<double>(greatest);
  const double scale = std::max(-low, high) > 0x1p900 ? 0x1p-64 : 1;
  const auto above_least = [&](T value) {
    if constexpr (std::integral<T>) {
      return static_cast<double>(static_cast<std::uint64_t>(value) - static_cast<std::uint64_t>(least));
    } else {
      return value * scale - least * scale;
    }
  };

  Summary::Finite finite{least, greatest};
  const double span = least == greatest ? 1 : above_least(greatest);
  const auto bins = static_cast<double>(finite.histogram.size());
  double total = 0;
  Reader second_pass(x);
  for (auto piece = second_pass.next(); !piece.empty(); piece = second_pass.next()) {
    double subtotal = 0;
    for (const T value : piece) {
      if (!std::isfinite(value)) continue;
      subtotal += static_cast<double>(value) * scale;
      ++finite.histogram[static_cast<std::size_t>(std::min(above_least(value) * bins / span, bins - 1))];
    }
    total += subtotal;
  }
  finite.mean = std::clamp(total / static_cast<double>(count) / scale, low, high);
  summary.finite = finite;
  return summary;
}

}  // namespace

Summary summarize(const AnyTensor& x) {
  if (x.kind() == Float) return summarize_as<double>(x);
  if (x.kind() == Complex) return summarize_as<double, Magnitudes>(x);
  return x.dtype() == DType::u64 ? summarize_as<std::uint64_t>(x) : summarize_as<std::int64_t>(x);
}

}  // namespace kiln::command
