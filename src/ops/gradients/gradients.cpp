// Arithmetic on the gradients of all leaves at once. Each operation makes a new table, since copies share theirs.
#include <cmath>

#include "autodiff/backward.h"
#include "core/fail.h"
#include "core/pool_containers.h"
#include "fusion/fusion.h"
#include "kiln/optimizers.h"
#include "ops/operators.h"

namespace kiln {
namespace detail {
namespace {

/// Evaluates only once the old table is gone, so that each result can take over the memory of what it replaces.
void replace_table(Gradients& gradients, GradientTable table) {
  gradients = GradientAccess::adopt(std::move(table));
  try {
    for (const auto& [order, entry] : GradientAccess::table(gradients).entries) entry.gradient.eval();
  } catch (const MemoryError&) {
    // The change has been made, and a caller who tried again would make it twice. What is left stays pending.
    return;
  }
}

GradientTable independent_table(const Gradients& gradients) {
  GradientTable table = GradientAccess::table(gradients);
  for (auto& [order, entry] : table.entries) entry.gradient = entry.gradient.clone();
  return table;
}

/// The gradients in `table` of `leaves`, or all of them.
PoolVector<AnyTensor*> gradients_to_clip(GradientTable& table, const std::optional<std::vector<AnyTensor>>& leaves) {
  PoolSet<std::uint64_t> listed;
  for (std::size_t i = 0; leaves && i < leaves->size(); ++i) {
    const Node* node = node_of((*leaves)[i]);
    if (node == nullptr || !node->is_leaf()) {
      fail<GradientError>("clip_grad_norm: tensor {} of the list, {}, is not a leaf; pass what require_grad() returns",
                          i, (*leaves)[i].shape());
    }
    listed.insert(node->order());
  }
  PoolVector<AnyTensor*> chosen;
  for (auto& [order, entry] : table.entries) {
    if ((!leaves || listed.contains(order)) && entry.gradient.size() > 0) chosen.push_back(&entry.gradient);
  }
  return chosen;
}

/// In f64, where the squares of exploding f32 gradients do not overflow.
AnyTensor joint_norm(const PoolVector<AnyTensor*>& gradients, double p) {
  const NoGrad measuring;
  AnyTensor total = fusion::converted(0, {}, DType::f64, gradients.empty() ? default_device() : gradients[0]->device());
  for (const AnyTensor* gradient : gradients) {
    const AnyTensor wide = in_dtype(*gradient, DType::f64);
    if (std::isinf(p)) {
      total = maximum(total, reduce_all(Fold::max, abs(wide)));
    } else {
      total = total + reduce_all(Fold::sum, p == 2 ? square(wide) : p == 1 ? abs(wide) : pow(abs(wide), p));
    }
  }
  if (p == 1 || std::isinf(p)) return total;
  return p == 2 ? sqrt(total) : pow(total, 1 / p);
}

}  // namespace
}  // namespace detail

Gradients& Gradients::operator+=(const Gradients& other) {
  detail::GradientTable table = detail::independent_table(*this);
  for (const auto& [order, entry] : detail::GradientAccess::table(other).entries) {
    detail::GradientTable::Entry& total = table.entries[order];
    total.gradient =
        total.node ? detail::binary(detail::Op::add, total.gradient, entry.gradient) : entry.gradient.clone();
    total.node = entry.node;
  }
  detail::replace_table(*this, std::move(table));
  return *this;
}

Gradients& Gradients::operator*=(double factor) {
  detail::GradientTable table = detail::GradientAccess::table(*this);
  for (auto& [order, entry] : table.entries)
    entry.gradient = detail::binary(detail::Op::multiply, entry.gradient, factor);
  detail::replace_table(*this, std::move(table));
  return *this;
}

// The scaled gradients stay pending, and so become part of the optimizer's pass.
Tensor<0> clip_grad_norm(Gradients& gradients, double max_norm, const ClipOptions& options) {
  using namespace detail;
  if (!(max_norm >= 0)) fail<ValueError>("clip_grad_norm: max_norm is {}, but must be at least 0", max_norm);
  if (!(options.norm_type > 0)) {
    fail<ValueError>("clip_grad_norm: norm_type is {}, but must be above 0", options.norm_type);
  }
  GradientTable table = independent_table(gradients);
  const PoolVector<AnyTensor*> chosen = gradients_to_clip(table, options.leaves);
  const AnyTensor total = joint_norm(chosen, options.norm_type);
  constexpr double margin = 1e-6;  // PyTorch's
  const AnyTensor factor = minimum(max_norm / (total + margin), 1);
  DType dtype = DType::f32;
  for (AnyTensor* gradient : chosen) {
    const DType own = gradient->dtype();
    *gradient = in_dtype(*gradient * in_dtype(factor, arithmetic_dtype(own)), own);
    if (own == DType::f64) dtype = own;
  }
  gradients = GradientAccess::adopt(std::move(table));
  return typed<0>(total.to(dtype));
}

}  // namespace kiln
