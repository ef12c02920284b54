// The operators that sort: TopK and Unique.
#include "kiln/sorting.h"

#include "kiln/arithmetic.h"
#include "kiln/creation.h"
#include "kiln/indexing.h"
#include "kiln/joining.h"
#include "kiln/sets.h"
#include "onnx/operators/families.h"
#include "onnx/runtime/call.h"

namespace kiln::onnx {
namespace {

Outputs run_top_k(const Call& c) {
  const std::int64_t k = c.opset() < 10 ? c.attributes.integer("k") : c.integer(1);
  const auto [values, indices] =
      topk(c[0], k, c.attributes.integer("axis", -1), {.largest = c.attributes.flag("largest", true)});
  return {values, indices};
}

/// An integer for each slice along `axis`. They compare as the slices do lexicographically.
AnyTensor lexicographic_keys(const Call& c, const AnyTensor& x, std::int64_t axis) {
  const std::int64_t count = x.dim(axis);
  if (x.size() == 0) return zeros<Int>({count}, c.options(DType::i64));
  // Each round replaces the keys by their ranks, and then joins neighbouring columns as the digits of one number.
  AnyTensor keys = x.detach().movedim(axis, 0).reshape({count, -1});
  while (keys.dim(1) > 1) {
    const auto distinct = unique(keys);
    const std::int64_t base = distinct.values.size();
    if (base > std::int64_t{1} << 31) fail<ValueError>("its input has {} distinct values, which is over 2^31", base);
    AnyTensor ranks = distinct.inverse;
    if (ranks.dim(1) % 2 != 0) ranks = cat({ranks, ranks.narrow(1, 0, 1)}, 1);
    keys =
        ranks.slice(Range{}, Range{.start = 0, .step = 2}) * base + ranks.slice(Range{}, Range{.start = 1, .step = 2});
  }
  return keys.squeeze(1);
}

Outputs run_unique(const Call& c) {
  const AnyTensor x = c.attributes.has("axis") ? c[0] : c[0].flatten();
  const std::int64_t axis = checked_axis(c.attributes.integer("axis", 0), x.rank());
  const auto sorted = unique_all(lexicographic_keys(c, x, axis));
  if (c.attributes.flag("sorted", true))
    return {take(x, axis, sorted.indices), sorted.indices, sorted.inverse, sorted.counts};
  const auto [firsts, order] = sort(sorted.indices);
  return {take(x, axis, firsts), firsts, take(argsort(order), 0, sorted.inverse), take(sorted.counts, 0, order)};
}

}  // namespace

Family sorting_operators() {
  static constexpr Operator rows[] = {
      {.type = "TopK", .since = 1, .run = run_top_k, .attributes = "axis k"},
      {.type = "TopK", .since = 10, .run = run_top_k, .attributes = "axis largest sorted", .settings = {1}},
      {.type = "Unique", .since = 11, .run = run_unique, .attributes = "axis sorted"},
  };
  return rows;
}

}  // namespace kiln::onnx
