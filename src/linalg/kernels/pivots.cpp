#include "linalg/kernels/pivots.h"

#include <algorithm>
#include <array>
#include <limits>
#include <utility>

#include "kiln/detail/pool.h"

namespace kiln::detail::linalg_kernels {
namespace {

/// The typical size of the errors in pivot j, in epsilons of that pivot.
///
/// The factors are those of A + E, where E[a, b] is a sum of roundings of the size of l[a, k] u[k, b]. E moves the
/// pivot by y E x, where y is row j of the inverse of L, and x is column j of the inverse of U times the pivot. The
/// roundings are taken to be independent, so their squares add.
template <class T>
double amplified_error(const StridedLu<T>& f, std::int64_t j) {
  using Wide = std::conditional_t<std::is_floating_point_v<T>, double, std::complex<double>>;
  PoolVector<Wide> room(2 * static_cast<std::size_t>(j + 1));
  Wide* x = room.data();
  Wide* y = x + j + 1;
  x[j] = Wide(1) / Wide(f(j, j));
  y[j] = 1;
  double total = 1;
  for (std::int64_t k = j - 1; k >= 0; --k) {
    Wide row_sum = 0;
    Wide column_sum = 0;
    double row_squares = 0;
    double column_squares = 0;
    for (std::int64_t i = k + 1; i <= j; ++i) {
      const Wide in_row = Wide(f(k, i)) * x[i];
      const Wide in_column = y[i] * Wide(f(i, k));
      row_sum += in_row;
      column_sum += in_column;
      row_squares += std::norm(in_row);
      column_squares += std::norm(in_column);
    }
    x[k] = -row_sum / Wide(f(k, k));
    y[k] = -column_sum;
    total += (row_squares + std::norm(row_sum)) * (column_squares + std::norm(column_sum));
  }
  return std::sqrt(total);
}

}  // namespace

template <class T>
bool has_lost_a_pivot(const StridedLu<T>& factors) {
  using Real = decltype(cheap_magnitude(T()));
  constexpr Real epsilon = std::numeric_limits<Real>::epsilon();
  const Real share = suspect_pivot<Real>(factors.order);
  // The pivots that are the smallest shares of what is above them, in ascending order.
  std::array<std::pair<Real, std::int64_t>, 4> suspects;
  suspects.fill({share, 0});
  for (std::int64_t j = 0; j < factors.order; ++j) {
    const Real pivot = cheap_magnitude(factors(j, j));
    Real largest = 0;
    for (std::int64_t i = 0; i < j; ++i) largest = std::max(largest, cheap_magnitude(factors(i, j)));
    if (!(pivot <= share * largest)) continue;
    // These are only the errors of the pivot's own sum.
    Real errors = 0;
    for (std::int64_t i = 0; i < j; ++i) {
      errors += epsilon * cheap_magnitude(factors(j, i)) * cheap_magnitude(factors(i, j));
    }
    if (pivot <= errors) return true;
    suspects.back() = std::min(suspects.back(), {pivot / largest, j});
    std::ranges::sort(suspects);
  }
  // The pivots of random singular matrices stay below this many times their typical error, and those of matrices with a
  // condition number of 0.1 / epsilon above it.
  constexpr double margin = 4;
  return std::ranges::any_of(suspects, [&](const auto& suspect) {
    if (suspect.second == 0) return false;
    // Only rows whose scales differ by more than 1e150 make it overflow.
    const double error = amplified_error(factors, suspect.second);
    return std::isfinite(error) && margin * epsilon * error >= 1;
  });
}

template bool has_lost_a_pivot(const StridedLu<float>& factors);
template bool has_lost_a_pivot(const StridedLu<double>& factors);
template bool has_lost_a_pivot(const StridedLu<std::complex<float>>& factors);
template bool has_lost_a_pivot(const StridedLu<std::complex<double>>& factors);

}  // namespace kiln::detail::linalg_kernels
