// Scans, sorting, and what builds on sorting.
#include "differential/harness.h"
#include "kiln/scan.h"
#include "kiln/sorting.h"

namespace kiln::differential {
namespace {

/// A plain `true` would be taken for an axis.
constexpr std::optional<bool> stably = true;

/// libtorch's own top-k chooses any of equal elements.
std::tuple<at::Tensor, at::Tensor> stable_topk(const at::Tensor& x, std::int64_t k, int axis, bool largest) {
  const auto [sorted, order] = at::sort(x, stably, axis, largest);
  return {sorted.narrow(axis, 0, k), order.narrow(axis, 0, k)};
}

template <Kind K>
auto parts_of(const Unique<dynamic, K>& result) {
  return std::tuple(result.values, result.inverse, result.counts);
}

constexpr const char* stops_at_zeros =
    "libtorch ignores a NaN or infinity past a zero, though the product is NaN there";
constexpr const char* interpolates = "libtorch's quantile interpolates, which makes NaN of an infinity";

// clang-format off
const Table scan_lines("Scans", {
  {"cumsum_rows", {values(3, n)}, ANY_KIND(cumsum(a, 1)), ATEN(at::cumsum(a, 1))},
  {"cumsum_columns", {values(2, 5, n)}, ANY_KIND(cumsum(a, -2)), ATEN(at::cumsum(a, -2))},
  {"cumprod_rows", {values(n, 5)}, ANY_KIND(cumprod(a, 1)), ATEN(at::cumprod(a, 1)), {.no_special_gradients = stops_at_zeros}},
  {"cumprod_with_zeros", {values(6, n).ties()}, FLOAT(cumprod(a, 0)), ATEN(at::cumprod(a, 0)), {.no_special_gradients = stops_at_zeros}},
  {"cummax", {values(3, n).ties()}, ANY_KIND(cummax(a, 1)), ATEN(at::cummax(a, 1)), {.exact = true}},
  {"cummin", {values(7, n)}, ANY_KIND(cummin(a, 0)), ATEN(at::cummin(a, 0)), {.exact = true}},
});

const Table sorting_lines("Sorting", {
  {"sort", {values(3, n)}, ANY_KIND(sort(a)), ATEN(at::sort(a, stably, -1)), {.exact = true}},
  {"sort_descending", {values(2, 7, n).ties()}, ANY_KIND(sort(a, 1, {.descending = true})), ATEN(at::sort(a, stably, 1, true)), {.exact = true}},
  {"argsort", {values(n, 2).ties()}, ANY_KIND(argsort(a, 0)), ATEN(at::argsort(a, true, std::int64_t{0}, false))},
  {"topk", {values(3, n + 4).distinct().finite()}, NUMERIC(topk(a, 4)), ATEN(at::topk(a, 4)), {.exact = true}},
  {"topk_of_ties", {values(n + 3, 2).ties()}, ANY_KIND(topk(a, 3, 0)), ATEN(stable_topk(a, 3, 0, true)), {.exact = true}},
  {"topk_smallest", {values(n, 90)}, NUMERIC(topk(a, 5, 1, {.largest = false})), ATEN(stable_topk(a, 5, 1, false)), {.exact = true}},
  {"median_odd", {values(n, 5).distinct()}, FLOAT(median(a, 1)), ATEN(std::get<0>(at::median(a, 1))), {.exact = true}},
  {"median_even", {values(6, n).distinct()}, FLOAT(median(a, 0, keepdim)), ATEN(at::quantile(a, 0.5, 0, true)), {.no_specials = interpolates}},
  {"searchsorted", {values(n).sorted().finite(), values(2, n)}, NUMERIC(searchsorted(a, b)), ATEN(at::searchsorted(a.contiguous(), b.contiguous()))},
  {"searchsorted_right", {values(n, 9).ties().sorted().finite(), values(n, 3).ties()}, NUMERIC(searchsorted(a, b, {.right = true})), ATEN(at::searchsorted(a.contiguous(), b.contiguous(), false, true))},
  {"unique", {values(n, 3).ties().constant().finite()}, ANY_KIND(parts_of(unique(a))), ATEN(at::_unique2(a, true, true, true)), {.exact = true}},
});
// clang-format on

}  // namespace
}  // namespace kiln::differential
