// Operators that give a tensor with some elements changed. If nothing else needs that tensor, they take its memory.
#include <algorithm>
#include <functional>

#include "kiln/arithmetic.h"
#include "kiln/comparison.h"
#include "kiln/creation.h"
#include "kiln/indexing.h"
#include "kiln/joining.h"
#include "kiln/reduction.h"
#include "kiln/sorting.h"
#include "onnx/operators/elementwise.h"
#include "onnx/operators/families.h"
#include "onnx/runtime/call.h"

namespace kiln::onnx {
namespace {

/// Kiln's scatters have no product and no mean, so those two are computed beforehand and then assigned.
struct ScatterReduction {
  ScatterMode mode = ScatterMode::assign;
  AnyTensor (*combine)(const AnyTensor& keys, const AnyTensor& old, const AnyTensor& updates) = nullptr;
};

/// Combines each row with the earlier rows that have its key, in as many steps as the largest count has bits. The last
/// row of each key, which is the one that an assignment keeps, thus has them all.
template <class Combine>
AnyTensor accumulated_by_key(const AnyTensor& keys, const AnyTensor& rows, const Combine& combine) {
  const auto [sorted, order] = sort(keys, 0);
  AnyTensor totals = take(rows, 0, order);
  for (std::int64_t distance = 1; distance < keys.size(); distance *= 2) {
    const std::int64_t count = keys.size() - distance;
    const AnyTensor is_same = sorted.narrow(0, 0, count) == sorted.narrow(0, distance, count);
    if (!any(is_same)) break;
    const AnyTensor later = totals.narrow(0, distance, count);
    const AnyTensor combined = where(is_same.unsqueeze(1), combine(totals.narrow(0, 0, count), later), later);
    totals = cat({totals.narrow(0, 0, distance), combined});
  }
  return take(totals, 0, argsort(order, 0));
}

AnyTensor products_by_key(const AnyTensor& keys, const AnyTensor& old, const AnyTensor& updates) {
  if (old.kind() == Bool) return old & accumulated_by_key(keys, updates, std::bit_and());
  return old * accumulated_by_key(keys, updates, std::multiplies());
}

AnyTensor means_by_key(const AnyTensor& keys, const AnyTensor& old, const AnyTensor& updates) {
  if (old.kind() != Int && old.kind() != Float) fail<TypeError>("tensors of {} have no mean", old.dtype());
  DType wide = old.kind() == Int ? DType::i64 : DType::f32;
  if (old.dtype() == DType::u64 || old.dtype() == DType::f64) wide = old.dtype();
  const auto sums = [&](const AnyTensor& rows) { return accumulated_by_key(keys, rows, std::plus()); };
  const AnyTensor first = old.to(wide);
  const AnyTensor others = updates.to(wide);
  const AnyTensor sorted = sort(keys, 0).values;
  const AnyTensor counts =
      (searchsorted(sorted, keys, {.right = true}) - searchsorted(sorted, keys) + 1).unsqueeze(1).to(wide);
  // Dividing each term first keeps the sum in range. For integers the remainders make up for what that loses.
  const AnyTensor shares = first / counts + sums(others / counts);
  if (old.kind() == Int) return (shares + (first % counts + sums(others % counts)) / counts).to(old.dtype());
  const AnyTensor means = (first + sums(others)) / counts;
  return where(is_finite(means), means, shares);
}

ScatterReduction scatter_reduction(const Attributes& attributes) {
  return attributes.choice<ScatterReduction>("reduction", "none",
                                             {{"none", {}},
                                              {"add", {ScatterMode::add}},
                                              {"max", {ScatterMode::max}},
                                              {"min", {ScatterMode::min}},
                                              {"mul", {.combine = products_by_key}},
                                              {"mean", {.combine = means_by_key}}});
}

/// What to assign in place of `updates`. Equal `keys` stand for the same elements, which are `old` so far.
AnyTensor combined_updates(const ScatterReduction& reduction, const AnyTensor& keys, const AnyTensor& old,
                           const AnyTensor& updates) {
  if (updates.shape() != old.shape())
    fail<ShapeError>("the updates are {}, and must be {}", updates.shape(), old.shape());
  if (updates.size() == 0) return updates;
  const Shape rows = {keys.size(), -1};
  return reduction.combine(keys.flatten(), old.reshape(rows), updates.reshape(rows)).reshape(old.shape());
}

/// An index that is out of range stays so.
AnyTensor counted_from_start(const AnyTensor& indices, std::int64_t size) {
  if (indices.dtype() != DType::i64 && indices.dtype() != DType::i32)
    fail<TypeError>("the indices are {}, and must be i32 or i64", indices.dtype());
  const AnyTensor wide = indices.to(DType::i64);
  return where((wide < 0) & (wide >= -size), wide + size, wide);
}

struct ScatterOperands {
  AnyTensor x;
  AnyTensor updates;
};

ScatterOperands take_scatter_operands(const Call& c, std::size_t updates_position) {
  // The updates may be a view of the tensor, which would keep that from being changed in place.
  AnyTensor updates = c[updates_position].clone();
  AnyTensor x = c.take_tensor(0);
  c.take(updates_position);
  return {std::move(x), std::move(updates)};
}

Outputs run_scatter_elements(const Call& c) {
  const std::int64_t axis = checked_axis(c.attributes.integer("axis", 0), c.tensor(0).rank());
  const AnyTensor indices = counted_from_start(c[1], c.tensor(0).dim(axis));
  auto [x, updates] = take_scatter_operands(c, 2);
  if (updates.shape() != indices.shape())
    fail<ShapeError>("the updates are {} and the indices {}: they must agree", updates.shape(), indices.shape());
  const ScatterReduction reduction = scatter_reduction(c.attributes);
  if (reduction.combine != nullptr && updates.size() > 0) {
    const AnyTensor old = gather(x, axis, indices);
    AnyTensor keys = indices;
    for (int other = 0; other < x.rank(); ++other) {
      if (other == axis) continue;
      const AnyTensor places = arange(indices.dim(other), {.dtype = DType::i64, .device = x.device()});
      keys = keys * x.dim(other) + unsqueezed_to_rank(places, x.rank() - other);
    }
    updates = combined_updates(reduction, keys, old, updates);
  }
  return scatter(std::move(x), axis, indices, updates, {.mode = reduction.mode});
}

AnyTensor scattered_by_tuples(AnyTensor x, const AnyTensor& indices, AnyTensor updates,
                              const ScatterReduction& reduction) {
  if (reduction.combine != nullptr) {
    const AnyTensor old = gather_nd(x, indices);
    AnyTensor keys = counted_from_start(indices.narrow(-1, 0, 1), x.dim(0));
    for (std::int64_t axis = 1; axis < indices.dim(-1); ++axis)
      keys = keys * x.dim(axis) + counted_from_start(indices.narrow(-1, axis, 1), x.dim(axis));
    updates = combined_updates(reduction, keys, old, updates);
  }
  return scatter_nd(std::move(x), indices, updates, {.mode = reduction.mode});
}

Outputs run_scatter_nd(const Call& c) {
  const AnyTensor indices = c[1];
  auto [x, updates] = take_scatter_operands(c, 2);
  const ScatterReduction reduction = scatter_reduction(c.attributes);
  if (indices.rank() == 0 || indices.dim(-1) > 0)
    return scattered_by_tuples(std::move(x), indices, std::move(updates), reduction);

  // A tuple of no indices stands for the whole tensor.
  Shape expected = std::span(indices.shape().begin(), indices.shape().end() - 1);
  const std::int64_t count = element_count(expected);
  for (const std::int64_t size : x.shape()) expected.push_back(size);
  if (updates.shape() != expected) fail<ShapeError>("the updates are {}, and must be {}", updates.shape(), expected);
  const AnyTensor first_row = zeros<Int>({count, 1}, {.dtype = DType::i64, .device = x.device()});
  return scattered_by_tuples(x.reshape({1, x.size()}), first_row, updates.reshape({count, x.size()}), reduction)
      .reshape(x.shape());
}

bool is_circular_cache(const Attributes& attributes) {
  return attributes.choice<bool>("mode", "linear", {{"linear", false}, {"circular", true}});
}

Outputs run_tensor_scatter(const Call& c) {
  AnyTensor starts = c.optional(2);
  auto [cache, update] = take_scatter_operands(c, 1);
  const std::int64_t axis = checked_axis(c.attributes.integer("axis", -2), cache.rank());
  if (axis == 0) fail<ValueError>("the axis cannot be 0, which is the batch");
  Shape expected = cache.shape();
  if (update.rank() == cache.rank()) expected[axis] = std::min(update.dim(axis), cache.dim(axis));
  if (update.shape() != expected)
    fail<ShapeError>("an update {} does not fit along axis {} of {}", update.shape(), axis, cache.shape());
  if (starts.has_value() && starts.shape() != Shape{cache.dim(0)})
    fail<ShapeError>("write indices {} for {}: each item of the batch needs one", starts.shape(), cache.shape());
  if (update.size() == 0) return cache;

  AnyTensor places = arange(update.dim(axis), {.dtype = DType::i64, .device = cache.device()});
  places = unsqueezed_to_rank(places, cache.rank() - axis);
  if (starts.has_value()) {
    starts = unsqueezed_to_rank(starts, cache.rank());
    const std::int64_t length = cache.dim(axis);
    places = is_circular_cache(c.attributes) ? (starts.to(DType::i64) % length + places) % length : starts + places;
  }
  return scatter(std::move(cache), axis, places.expand(update.shape()), update);
}

}  // namespace

Family scatter_operators() {
  static constexpr Operator rows[] = {
      elementwise_row("Scatter", 9, run_scatter_elements, "axis", refusal_by<scatter_reduction>),
      elementwise_row("ScatterElements", 11, run_scatter_elements, "axis reduction", refusal_by<scatter_reduction>),
      elementwise_row("ScatterND", 11, run_scatter_nd, "reduction", refusal_by<scatter_reduction>),
      {.type = "TensorScatter",
       .since = 24,
       .run = run_tensor_scatter,
       .attributes = "axis mode",
       .refusal = refusal_by<is_circular_cache>},
  };
  return rows;
}

}  // namespace kiln::onnx
