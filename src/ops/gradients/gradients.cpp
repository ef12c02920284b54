// Arithmetic on the gradients of all leaves at once. Each operation first defines all new entries, which may throw, and
// then moves them into the table, which cannot.
#include "ops/gradients/gradients.h"

#include <cmath>

#include "autodiff/backward.h"
#include "core/fail.h"
#include "core/memory/pool_containers.h"
#include "fusion/fusion.h"
#include "kiln/optimizers.h"
#include "ops/operators.h"
#include "platform/floating_point_mode.h"

namespace kiln {
namespace detail {
namespace {

using GradientEntry = GradientTable::Entry;

/// The gradient in the dtype of arithmetic, as it was before it was rounded to f16 or bf16.
AnyTensor unrounded_value(const GradientEntry& entry) {
  if (!entry.unrounded.has_value()) return widened(entry.gradient);
  if (&view_of(entry.gradient).block() == entry.rounded.get()) return entry.unrounded;
  // The gradient has been written to. A zero may have been written on purpose, over a value that rounds to zero.
  const AnyTensor is_unchanged = (entry.unrounded.to(entry.gradient.dtype()) == entry.gradient) & (entry.gradient != 0);
  return where(is_unchanged, entry.unrounded, entry.gradient);
}

/// The entry of `leaf` for a new tensor in the dtype of arithmetic. Its rounding stays pending until someone reads it.
GradientEntry entry_from(const Ref<Node>& leaf, AnyTensor value) {
  GradientEntry entry;
  entry.node = leaf;
  entry.gradient = in_dtype(value, leaf->dtype());
  if (is_half(leaf->dtype())) {
    entry.unrounded = std::move(value);
    entry.rounded = view_of(entry.gradient).storage->block();
  }
  return entry;
}

/// Moves `changes` into the table of `gradients`, at a cost in proportion to their number.
void replace_entries(Gradients& gradients, GradientTable changes) {
  GradientTable& table = GradientAccess::own_table(gradients);
  table.entries.merge(changes.entries);
  for (auto& [order, entry] : changes.entries) table.entries.at(order) = std::move(entry);
}

/// Evaluates only once the old entries are gone, so that each result can take over the memory of what it replaces.
void replace_and_evaluate(Gradients& gradients, GradientTable changes) {
  TensorList results;
  for (const auto& [order, entry] : changes.entries)
    results.push_back(entry.unrounded.has_value() ? entry.unrounded : entry.gradient);
  replace_entries(gradients, std::move(changes));
  try {
    for (const AnyTensor& result : results) result.eval();
  } catch (const MemoryError&) {
    // The change has been made, and a caller who tried again would make it twice. What is left stays pending.
    return;
  }
}

/// The entries of `leaves`, or all, without those that have no elements.
GradientTable entries_to_clip(const GradientTable& table, const std::optional<std::vector<AnyTensor>>& leaves) {
  GradientTable chosen = leaves ? GradientTable() : table;
  for (std::size_t i = 0; leaves && i < leaves->size(); ++i) {
    const Node* node = node_of((*leaves)[i]);
    if (node == nullptr || !node->is_leaf()) {
      fail<GradientError>("clip_grad_norm: tensor {} of the list, {}, is not a leaf; pass what require_grad() returns",
                          i, (*leaves)[i].shape());
    }
    if (const auto found = table.entries.find(node->order()); found != table.entries.end())
      chosen.entries.insert(*found);
  }
  std::erase_if(chosen.entries, [](const auto& keyed) { return keyed.second.gradient.size() == 0; });
  return chosen;
}

/// The norm is computed in f64, where the squares of exploding f32 gradients do not overflow.
AnyTensor joint_norm(const GradientTable& table, double p) {
  const NoGrad measuring;
  const Device device = table.entries.empty() ? default_device() : table.entries.begin()->second.gradient.device();
  AnyTensor total = fusion::converted(0, {}, DType::f64, device);
  for (const auto& [order, entry] : table.entries) {
    const AnyTensor wide = in_dtype(unrounded_value(entry), DType::f64);
    if (std::isinf(p)) {
      total = maximum(total, reduce_all(ReduceOp::max, abs(wide)));
    } else {
      total = total + reduce_all(ReduceOp::sum, p == 2 ? square(wide) : p == 1 ? abs(wide) : pow(abs(wide), p));
    }
  }
  if (p == 1 || std::isinf(p)) return total;
  return p == 2 ? sqrt(total) : pow(total, 1 / p);
}

}  // namespace

AnyTensor unrounded_gradient(const Gradients& gradients, const AnyTensor& leaf) {
  return unrounded_value(GradientAccess::table(gradients).entries.at(node_of(leaf)->order()));
}

}  // namespace detail

Gradients& Gradients::operator+=(const Gradients& other) {
  using namespace detail;
  const GradientTable& table = GradientAccess::table(*this);
  GradientTable sums;
  for (const auto& [order, entry] : GradientAccess::table(other).entries) {
    if (const auto own = table.entries.find(order); own != table.entries.end()) {
      sums.entries[order] = entry_from(entry.node, unrounded_value(own->second) + unrounded_value(entry));
    } else {
      sums.entries.emplace(order, entry).first->second.gradient = entry.gradient.clone();
    }
  }
  replace_and_evaluate(*this, std::move(sums));
  return *this;
}

Gradients& Gradients::operator*=(double factor) {
  using namespace detail;
  GradientTable products;
  for (const auto& [order, entry] : GradientAccess::table(*this).entries)
    products.entries[order] = entry_from(entry.node, unrounded_value(entry) * factor);
  replace_and_evaluate(*this, std::move(products));
  return *this;
}

// The scaled gradients stay pending, and so become part of the optimizer's pass.
Tensor<0> clip_grad_norm(Gradients& gradients, double max_norm, const ClipOptions& options) {
  using namespace detail;
  const DefaultFloatingPointMode mode;
  if (!(max_norm >= 0)) fail<ValueError>("clip_grad_norm: max_norm is {}, but must be at least 0", max_norm);
  if (!(options.norm_type > 0)) {
    fail<ValueError>("clip_grad_norm: norm_type is {}, but must be above 0", options.norm_type);
  }
  GradientTable chosen = entries_to_clip(GradientAccess::table(gradients), options.leaves);
  const AnyTensor total = joint_norm(chosen, options.norm_type);
  constexpr double margin = 1e-6;  // PyTorch's
  const AnyTensor factor = minimum(max_norm / (total + margin), 1);
  DType dtype = DType::f32;
  for (auto& [order, entry] : chosen.entries) {
    const AnyTensor value = unrounded_value(entry);
    entry = entry_from(entry.node, value * in_dtype(factor, value.dtype()));
    if (value.dtype() == DType::f64) dtype = DType::f64;
  }
  Tensor<0> norm = typed<0>(total.to(dtype));
  replace_entries(gradients, std::move(chosen));
  return norm;
}

}  // namespace kiln
