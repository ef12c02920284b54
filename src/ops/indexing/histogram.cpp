// The operations histogram and bincount. Each element is compared with the very edges that are returned, and its weight
// is scattered into its bin.
#include "kiln/histogram.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>

#include "core/same_device.h"
#include "fusion/fusion.h"
#include "kiln/series.h"
#include "kiln/sorting.h"
#include "ops/checks.h"
#include "ops/indexing/selection.h"
#include "ops/kernel_operands.h"
#include "ops/operators.h"
#include "platform/floating_point_mode.h"

namespace kiln::detail {
namespace {

void check_bin_weights(const char* operation, const AnyTensor& x, const AnyTensor* weights) {
  if (weights == nullptr) return;
  if (weights->shape() != x.shape()) {
    fail<ShapeError>("{}: weights {} for {}: there must be one for each element", operation, weights->shape(),
                     x.shape());
  }
  check_same_device(operation, x.device(), weights->device());
}

/// The total weight, or the count, in each of `length` bins. `bins` is a vector of i64 that are in range.
AnyTensor bin_totals(const AnyTensor& bins, std::int64_t length, const AnyTensor* weights) {
  if (weights == nullptr)
    return scatter_sum(fusion::converted(1, {}, DType::i64, bins.device()).expand(bins.shape()), {length}, 0, bins);
  const bool is_float = weights->kind() == Float;
  const AnyTensor terms = in_dtype(weights->flatten(), is_float ? DType::f64 : wide_dtype(weights->dtype()));
  const AnyTensor totals = scatter_sum(terms, {length}, 0, bins);
  return is_float ? in_dtype(totals, plain_dtype(weights->dtype())) : totals;
}

/// The smallest and the largest finite element of `x`, which is f32 or f64, if it has any.
std::optional<std::array<double, 2>> finite_range(const AnyTensor& x) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  if (x.size() == 0) return {};
  const auto least = min(where(is_finite(x), x, infinity)).item<double>();
  if (least == infinity) return {};
  return std::array{least, max(where(is_finite(x), x, -infinity)).item<double>()};
}

/// The edges of `count` equal bins for `x`, in its dtype. They are rounded in the steps of NumPy's `linspace`, which
/// works in f64 on a range that is given, and in the dtype of `x` on the range of `x`.
AnyTensor equal_edges(const AnyTensor& x, std::int64_t count, const HistogramOptions& options) {
  const DefaultFloatingPointMode mode;
  if (count < 1 || count > std::numeric_limits<std::int32_t>::max())
    fail<ValueError>("histogram: {} bins: there must be from 1 to 2^31 - 1", count);
  const auto own_range = options.range ? std::nullopt : finite_range(x);
  const auto [first, last] = own_range.value_or(options.range.value_or(std::array{0.0, 1.0}));
  if (!(first <= last && std::isfinite(first) && std::isfinite(last)))
    fail<ValueError>("histogram: the range {} to {} must be finite and ascending", first, last);
  const double margin = first == last ? 0.5 : 0;
  // Halving is exact for numbers so large that their difference may overflow.
  const double scale = std::max(std::abs(first), std::abs(last)) > 0x1p100 ? 0.5 : 1;
  const DType dtype = own_range ? x.dtype() : DType::f64;
  const AnyTensor start = fusion::converted(first, {}, dtype, x.device()) - margin;
  const AnyTensor stop = fusion::converted(last, {}, dtype, x.device()) + margin;
  const AnyTensor index = arange(0, count + 1, 1, Int, {.device = x.device()});
  const AnyTensor inner = (index.to(dtype) * ((stop * scale - start * scale) / count) + start * scale) / scale;
  AnyTensor edges = in_dtype(where(index == 0, start, where(index == count, stop, inner)), x.dtype());
  if (!all(diff(edges) > 0) || !all(is_finite(edges))) {
    fail<ValueError>("histogram: {} equal bins from {} to {} do not have distinct finite edges in {}", count, first,
                     last, x.dtype());
  }
  return edges;
}

AnyTensor checked_edges(const AnyTensor& x, const AnyTensor& edges, const HistogramOptions& options) {
  if (options.range) fail<ValueError>("histogram: a range goes with a number of bins, and not with edges");
  check_same_device("histogram", x.device(), edges.device());
  require_rank("histogram", edges, 1, 1, "the edges of a histogram are a vector");
  const std::int64_t count = edges.size() - 1;
  if (count < 1) fail<ValueError>("histogram: the edges are {}, but a bin needs two", edges.shape());
  if (!all(edges.narrow(0, 0, count) <= edges.narrow(0, 1, count)))
    fail<ValueError>("histogram: the {} edges must not decrease or be NaN", edges.size());
  return plain(edges).detach();
}

}  // namespace

AnyHistogram histogram(const AnyTensor& x, const Operand& bins, const AnyTensor* weights,
                       const HistogramOptions& options) {
  check_bin_weights("histogram", x, weights);
  const bool has_edges = bins.tensor != nullptr;
  // Integers are compared exactly with integer edges, and otherwise in f64.
  const bool kinds_differ = x.kind() != (has_edges ? bins.tensor->kind() : Float);
  const AnyTensor values = unrecorded([&] { return (kinds_differ ? x.to(DType::f64) : widened(x)).flatten(); });
  const AnyTensor edges = has_edges ? checked_edges(x, *bins.tensor, options)
                                    : equal_edges(values, bins.scalar.as<std::int64_t>(), options);
  const AnyTensor limits = kinds_differ ? in_dtype(edges, DType::f64) : edges;
  promoted_dtype("histogram", values.dtype(), limits.dtype());

  // One more bin on each side takes what is outside the edges. NaN is larger than every edge.
  const std::int64_t count = edges.size() - 1;
  const AnyTensor slots = where(values == limits.slice(-1), count, searchsorted(limits, values, {.right = true}));
  return {bin_totals(slots, count + 2, weights).narrow(0, 1, count).clone(), edges};
}

AnyTensor histogram_density(const AnyTensor& counts, const AnyTensor& edges) {
  const AnyTensor totals = in_dtype(counts, DType::f64);
  const AnyTensor widths =
      edges.kind() == Float ? diff(in_dtype(edges, DType::f64)) : diff(edges.to(DType::u64)).to(DType::f64);
  return in_dtype(totals / sum(totals) / widths, edges.kind() == Float ? edges.dtype() : default_dtype());
}

AnyTensor bincount(const AnyTensor& x, const AnyTensor* weights, const BincountOptions& options) {
  check_bin_weights("bincount", x, weights);
  if (options.min_length < 0)
    fail<ValueError>("bincount: min_length is {}, but must be at least 0", options.min_length);
  const AnyTensor bins = in_dtype(x.flatten(), DType::i64);
  if (x.size() == 0) return bin_totals(bins, options.min_length, weights);
  // Without a sign, a negative element is too large as well.
  const auto largest = max(bins.to(DType::u64)).item<std::uint64_t>();
  if (largest >= std::uint64_t{std::numeric_limits<std::int64_t>::max()}) {
    fail<ValueError>("bincount: the elements run from {} to {}, but must be from 0 to 2^63 - 2", scalar_of(min(x)),
                     scalar_of(max(x)));
  }
  return bin_totals(bins, std::max(static_cast<std::int64_t>(largest) + 1, options.min_length), weights);
}

}  // namespace kiln::detail
