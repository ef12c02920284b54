#include "summary.h"

#include <algorithm>
#include <cmath>
#include <concepts>
#include <limits>

#include "pieces.h"

namespace kiln::command {
namespace {

template <class T>
Summary summarize_as(const AnyTensor& x) {
  Summary summary;
  T least = std::numeric_limits<T>::max();
  T greatest = std::numeric_limits<T>::lowest();
  Pieces<T> first_pass(x);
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
  Pieces<T> second_pass(x);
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
  return x.dtype() == DType::u64 ? summarize_as<std::uint64_t>(x) : summarize_as<std::int64_t>(x);
}

}  // namespace kiln::command
