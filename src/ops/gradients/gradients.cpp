// Arithmetic on the gradients of all leaves at once. Each operation first defines all new entries, which may throw, and
// then moves them into the table, which cannot.
#include "ops/gradients/gradients.h"

#include "autodiff/backward.h"
#include "core/memory/pool_containers.h"
#include "kiln/error.h"
#include "ops/operators.h"

namespace kiln {
namespace detail {

AnyTensor unrounded_value(const GradientEntry& entry) {
  if (!entry.unrounded.has_value()) return widened(entry.gradient);
  if (&view_of(entry.gradient).block() == entry.rounded.get()) return entry.unrounded;
  // The gradient has been written to. A zero may have been written on purpose, over a value that rounds to zero.
  const AnyTensor is_unchanged = (entry.unrounded.to(entry.gradient.dtype()) == entry.gradient) & (entry.gradient != 0);
  return where(is_unchanged, entry.unrounded, entry.gradient);
}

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

void replace_entries(Gradients& gradients, GradientTable changes) {
  GradientTable& table = GradientAccess::own_table(gradients);
  table.entries.merge(changes.entries);
  for (auto& [order, entry] : changes.entries) table.entries.at(order) = std::move(entry);
}

namespace {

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

}  // namespace kiln
