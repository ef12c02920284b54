// The functions that Kiln takes from NumPy and the array API standard, against libtorch.
#include <limits>

#include "differential/harness.h"
#include "kiln/comparison.h"
#include "kiln/distances.h"
#include "kiln/floating_point.h"
#include "kiln/histogram.h"
#include "kiln/indexing.h"
#include "kiln/masking.h"
#include "kiln/nan_reductions.h"
#include "kiln/quantile.h"
#include "kiln/series.h"
#include "kiln/sets.h"
#include "kiln/tensordot.h"

namespace kiln::differential {
namespace {

constexpr double missing_value = std::numeric_limits<double>::quiet_NaN();
constexpr double chebyshev = std::numeric_limits<double>::infinity();
constexpr const char* subtracts_infinities = "libtorch subtracts an infinity from itself, which gives NaN";
constexpr const char* lacks_derivative = "libtorch does not have this derivative";

/// `x` with gaps where the mask is true, but none in its first column, so that each row has a result.
Dynamic<Float> with_gaps(const Dynamic<Float>& x, const Dynamic<Bool>& gaps) {
  return where(gaps & (arange(x.dim(1)) > 0), missing_value, x);
}
at::Tensor with_gaps(const at::Tensor& x, const at::Tensor& gaps) {
  return x.masked_fill(gaps & (at::arange(x.size(1)) > 0), missing_value);
}

/// 2 keeps libtorch from the formula with a matrix product, which cancels.
at::Tensor direct_cdist(const at::Tensor& a, const at::Tensor& b, double p) { return at::cdist(a, b, p, 2); }

// clang-format off
const Table array_api_lines("ArrayApi", {
  {"copysign", {values(n, 3), values(3).finite()}, FLOAT(copysign(a, b), copysign(a, -1)), ATEN(at::copysign(a, b), at::copysign(a, -1)), {.exact = true}},
  {"signbit", {values(n, 3).finite()}, NUMERIC(signbit(a)), ATEN(at::signbit(a))},
  {"nextafter", {values(n, 3), values(3)}, FLOAT(nextafter(a, b)), ATEN(at::nextafter(a, b)), {.exact = true, .dtypes = {DType::f64}}},
  {"logaddexp", {values(n, 3).within(-50, 50), values(3)}, FLOAT(logaddexp(a, b)), ATEN(at::logaddexp(a, b))},
  {"floor_divide", {values(n, 3).constant(), values(3).nonzero().constant()}, FLOAT(floor_divide(a, b)), ATEN(at::floor_divide(a, b)), {.exact = true}},
  {"nan_to_num", {values(n, 3)}, FLOAT(nan_to_num(a, {.nan = 1, .posinf = 2, .neginf = 3})), ATEN(at::nan_to_num(a, 1, 2, 3)), {.exact = true}},
  {"diff", {values(n + 2, 3)}, ANY_KIND(diff(a), diff(a, 2, 0)), ATEN(at::diff(a), at::diff(a, 2, 0))},
  {"isin", {values(n, 3).ties(), values(4).ties()}, NUMERIC(isin(a, b)), ATEN(at::isin(a, b))},
  {"count_nonzero", {values(n, 3).ties()}, ANY_KIND(count_nonzero(a), count_nonzero(a, 0)), ATEN(at::count_nonzero(a), at::count_nonzero(a, at::IntArrayRef{0}))},
  {"select_rows", {values(n, 2, 3), mask(n, 2)}, ANY_KIND(select_rows(a, m)), ATEN(a.index({m})), {.exact = true}},
  {"compress", {values(3, n), mask(n)}, ANY_KIND(compress(a, 1, m)), ATEN(a.index({at::indexing::Slice(), m})), {.exact = true}},
  {"take_along_axis", {values(n, 4), indices(1, 3).below(4)}, ANY_KIND(take_along_axis(a, 1, i)), ATEN(at::take_along_dim(a, i, 1)), {.exact = true}},
  {"tensordot", {values(3, n, 2), values(2, 4, 3)}, NUMERIC(tensordot(a, b, {0, 2}, {2, 0})), ATEN(at::tensordot(a, b, {0, 2}, {2, 0}))},
  {"vecdot", {values(n, 3), values(3)}, FLOAT(vecdot(a, b)), ATEN(at::linalg_vecdot(a, b))},
  {"nansum", {values(n, 5), mask(n, 5)}, FLOAT(nansum(with_gaps(a, m), 1), nansum(a)), ATEN(at::nansum(with_gaps(a, m), 1), at::nansum(a))},
  {"nanmean", {values(n, 5), mask(n, 5)}, FLOAT(nanmean(with_gaps(a, m), 1, keepdim)), ATEN(at::nanmean(with_gaps(a, m), 1, true))},
  {"nanmax", {values(n, 5).ties().finite(), mask(n, 5)}, FLOAT(nanmax(with_gaps(a, m), 1)), ATEN(at::nan_to_num(with_gaps(a, m), -9).amax(1)), {.exact = true}},
  {"nanvar", {values(3, n)}, FLOAT(nanvar(a, 1), nanstd(a, 1)), ATEN(at::var(a, 1, at::Scalar(0), false), at::std(a, 1, at::Scalar(0), false)), {.min_n = 2, .no_specials = "libtorch has no nanvar"}},
  {"quantile", {values(n, 6).distinct()}, FLOAT(quantile(a, {0.25, 0.9}, 1)), ATEN(at::quantile(a, at::tensor({0.25, 0.9}, a.options()), 1)), {.no_specials = subtracts_infinities}},
  {"quantile_nearest", {values(n, 2).distinct()}, FLOAT(quantile(a, 0.3, 0, keepdim, {.method = QuantileMethod::nearest})), ATEN(at::quantile(a, 0.3, 0, true, "nearest")), {.exact = true, .min_n = 1}},
  {"nanquantile", {values(n, 6).distinct().finite(), mask(n, 6)}, FLOAT(nanquantile(with_gaps(a, m), 0.3, 1)), ATEN(at::nanquantile(with_gaps(a, m), 0.3, 1))},
  {"histogram", {values(n, 2).finite().constant(), values(6).sorted().finite().constant()}, FLOAT(histogram(a, b).counts), ATEN(std::get<0>(at::histogram(a, b.contiguous())).to(at::kLong))},
  {"bincount", {values(n).finite().constant(), indices(n).below(7)}, FLOAT(bincount(i, a, {.min_length = 3})), ATEN(at::bincount(i, a, 3).to(a.options()))},
  {"cdist", {values(2, n, 3), values(4, 3)}, FLOAT(cdist(a, b)), ATEN(direct_cdist(a, b, 2)), {.no_second_gradient = lacks_derivative}},
  {"cdist_powers", {values(3, 4), values(n, 4)}, FLOAT(cdist(a, b, {.p = 1}), cdist(a, b, {.p = 3})), ATEN(direct_cdist(a, b, 1), direct_cdist(a, b, 3)), {.no_second_gradient = lacks_derivative}},
  {"cdist_largest", {values(n, 3).ties(), values(2, 3).ties()}, FLOAT(cdist(a, b, {.p = chebyshev})), ATEN(at::linalg_vector_norm(a.unsqueeze(1) - b, chebyshev, -1))},
});
// clang-format on

}  // namespace
}  // namespace kiln::differential
