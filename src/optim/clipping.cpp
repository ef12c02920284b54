// Clips gradients by their joint norm.
#include <algorithm>
#include <cmath>
#include <optional>

#include "core/fail.h"
#include "fusion/fusion.h"
#include "kiln/optimizers.h"
#include "ops/gradients/gradients.h"
#include "ops/operators.h"
#include "platform/floating_point_mode.h"

namespace kiln {
namespace detail {
namespace {

/// The entries of `leaves`, or all, without those that have no elements.
GradientTable entries_to_clip(const GradientTable& table, const std::optional<ParameterList>& leaves) {
  GradientTable chosen = leaves ? GradientTable() : table;
  // Some of a module's parameters may have been frozen since they were listed. A list with no leaf at all is more
  // likely one of copies, such as a state.
  const bool skips_frozen = leaves && leaves->is_named() && std::ranges::any_of(*leaves, &AnyTensor::requires_grad);
  for (std::size_t i = 0; leaves && i < leaves->size(); ++i) {
    const Node* node = node_of((*leaves)[i]);
    if (node == nullptr && skips_frozen) continue;
    if (node == nullptr || !node->is_leaf()) {
      fail<GradientError>("clip_grad_norm: tensor {} of the list, {}, is not a leaf; pass what require_grad() returns",
                          leaves->name(i), (*leaves)[i].shape());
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
    const AnyTensor value = unrounded_value(entry);
    const AnyTensor wide = value.kind() == Complex ? abs(in_dtype(value, DType::c128)) : in_dtype(value, DType::f64);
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
}  // namespace detail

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
    entry = entry_from(entry.node, value * in_dtype(factor, real_dtype(value.dtype())));
    if (real_dtype(value.dtype()) == DType::f64) dtype = DType::f64;
  }
  Tensor<0> norm = typed<0>(total.to(dtype));
  replace_entries(gradients, std::move(chosen));
  return norm;
}

}  // namespace kiln
