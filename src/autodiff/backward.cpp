// The backward pass, which visits nodes from the latest to the earliest, and the lookup of its results.
#include "autodiff/backward.h"

#include <limits>

#include "autodiff/curvature.h"
#include "core/context.h"
#include "core/fail.h"
#include "fusion/fusion.h"
#include "platform/floating_point_mode.h"

namespace kiln {
namespace detail {
namespace {

/// Leaves the whole gradient in `entry.gradient`.
void merge_parts(GradientTable::Entry& entry, const GradientArithmetic& arithmetic) {
  if (!entry.parts.has_value()) return;
  AnyTensor parts = std::move(entry.parts);
  entry.gradient = entry.gradient.has_value() ? arithmetic.add(entry.gradient, parts) : std::move(parts);
}

/// Out of line, so that a pass without a hook pays only for the test.
[[gnu::noinline]] void call_hook(GradientHook& hook, std::uint64_t order, GradientTable& leaves,
                                 const GradientArithmetic& arithmetic) {
  hook.before_node(order, [&](const Node& leaf) {
    const auto found = leaves.entries.find(leaf.order());
    if (found == leaves.entries.end()) return AnyTensor();
    merge_parts(found->second, arithmetic);
    AnyTensor gradient = std::move(found->second.gradient);
    leaves.entries.erase(found);
    return gradient;
  });
}

/// Those of `inputs` that `filter` wants, with null for the others.
[[gnu::noinline]] PoolVector<Ref<Node>> wanted_inputs(PoolVector<Ref<Node>> inputs, GradientFilter& filter) {
  for (Ref<Node>& input : inputs) {
    if (input && !filter.wants(*input)) input = nullptr;
  }
  return inputs;
}

std::shared_ptr<GradientTable> shared_table(GradientTable table) {
  return std::allocate_shared<GradientTable>(PoolAllocator<GradientTable>(), std::move(table));
}

/// Runs a rule that may differentiate the gradient of its `node`.
[[gnu::noinline]] void run_with_curvature(const CurvatureRecord& record, const Node& node, const JointBackward& step,
                                          const GradientArithmetic& arithmetic) {
  const auto curvature = [&](const AnyTensor& gradient, const AnyTensor& direction) {
    if (!gradient.requires_grad()) return AnyTensor();
    const CurvatureScope scope;
    const GradientTable table =
        propagate(*node_of(gradient), direction, {.keep_graph = true, .differentiable = recording_enabled()},
                  arithmetic, node.order() + 1);
    const auto found = table.entries.find(node.order());
    return found != table.entries.end() ? found->second.gradient : AnyTensor();
  };
  if (step.wants(0)) step.give(0, hidden_from_curvature(record.input_gradient(step, curvature)));
}

}  // namespace

// A checkpoint's node has all the leaves of its replay as inputs, and the nodes of a replay are later than any other.
// So a replay is over before the pass goes below the checkpoint, and needs no care here.
PoolMap<std::uint64_t, LeafCompletion> leaf_completions(Node& root) {
  if (root.is_leaf()) return {{root.order(), {.last_reader = std::numeric_limits<std::uint64_t>::max()}}};
  PoolMap<std::uint64_t, LeafCompletion> completions;
  PoolMap<std::uint64_t, Ref<Node>, std::greater<>> waiting = {{root.order(), Ref<Node>(&root)}};
  for (std::int64_t visited = 1; !waiting.empty(); ++visited) {
    const Ref<Node> node = std::move(waiting.extract(waiting.begin()).mapped());
    const Ref<Record> record = node->take_record(true);
    if (!record) continue;
    for (const Ref<Node>& input : record->inputs) {
      if (!input) continue;
      if (input->is_leaf()) {
        completions[input->order()] = {node->order(), visited};
      } else {
        waiting.try_emplace(input->order(), input);
      }
    }
  }
  return completions;
}

// All state is local, so threads can differentiate graphs that share leaves. A node is made after its inputs, so the
// latest one that waits has received all its gradients.
GradientTable propagate(Node& root, const AnyTensor& seed, const BackwardOptions& options,
                        const GradientArithmetic& arithmetic, std::uint64_t boundary, GradientHook* hook,
                        GradientFilter* filter) {
  const DefaultFloatingPointMode mode;
  const ContextScope scope(current_context.records_gradients, options.differentiable);
  GradientTable waiting;
  GradientTable leaves;
  CurvaturePlan plan;
  const std::uint64_t first_replayed = next_order();
  if (!options.differentiable) plan.add(root, boundary);
  const auto entry_for = [&](Node& node) -> GradientTable::Entry& {
    const bool ends = node.is_leaf() || node.order() < boundary;
    GradientTable::Entry& entry = (ends ? leaves : waiting).entries[node.order()];
    if (!entry.node) entry.node = Ref<Node>(&node);
    return entry;
  };
  const auto deliver = [&](Node& node, AnyTensor gradient) {
    if (plan.is_pending()) gradient = plan.gradient_for(node, gradient);
    AnyTensor& total = entry_for(node).gradient;
    total = total.has_value() ? arithmetic.add(total, gradient) : std::move(gradient);
    // Left pending, it would keep the values that it is computed from.
    if (node.is_leaf()) total.eval();
  };

  deliver(root, seed);
  while (!waiting.entries.empty()) {
    if (hook != nullptr) call_hook(*hook, waiting.entries.begin()->first, leaves, arithmetic);
    GradientTable::Entry next = std::move(waiting.entries.extract(waiting.entries.begin()).mapped());
    const Ref<Node>& node = next.node;
    const ContextScope recording(current_context.records_gradients,
                                 options.differentiable || plan.tracks_gradient_of(*node));
    merge_parts(next, arithmetic);
    if (plan.is_pending()) current_context.records_gradients = plan.records_rule_of(*node);
    const Ref<Record> record = node->take_record(options.keep_graph || options.differentiable || plan.is_pending());
    if (!record) {
      fail<GradientError>(
          "backward: the graph of a {} tensor has been consumed; give the earlier call {{.keep_graph = true}}",
          node->shape());
    }
    // What such a rule gives is a constant to the curvatures of earlier ones, so no plan needs it recorded.
    const CurvatureRecord* curved = wanting_curvature(*record);
    if (curved != nullptr) current_context.records_gradients = options.differentiable;
    const bool tracks_result = recording_enabled() && record->result.has_value();
    const AnyTensor result = tracks_result ? attached(fusion::snapshot(record->result), node) : record->result;
    const auto wanted = filter != nullptr ? wanted_inputs(record->inputs, *filter) : PoolVector<Ref<Node>>();
    const std::span<const Ref<Node>> inputs = filter != nullptr ? wanted : record->inputs;
    const auto give = [&](std::size_t i, const AnyTensor& given) {
      const AnyTensor amended =
          filter != nullptr ? filter->amended({*node, *record, next.gradient, given}) : AnyTensor();
      const AnyTensor& gradient = filter != nullptr ? amended : given;
      deliver(*inputs[i], arithmetic.conform(gradient, inputs[i]->shape(), inputs[i]->dtype()));
    };
    const auto give_part = [&](std::size_t i, const AnyTensor& values, const Layout& part) {
      AnyTensor& parts = entry_for(*inputs[i]).parts;
      parts = arithmetic.add_part(parts, inputs[i]->shape(), plan.gradient_for(*inputs[i], values), part);
    };
    const auto defer_to = [&](Node& stand_in) {
      if (!options.differentiable) plan.add(stand_in, first_replayed);
      deliver(stand_in, next.gradient);
    };
    if (record->takes == Takes::rounded) next.gradient = arithmetic.in_dtype(next.gradient, node->dtype());
    const ContextScope precision(current_context.precision, record->precision);
    const JointBackward step = {next.gradient, result, inputs, give, give_part, defer_to};
    if (curved != nullptr) {
      run_with_curvature(*curved, *node, step, arithmetic);
    } else {
      record->differentiate(step);
    }
    if (plan.is_pending()) plan.finish(node, !options.keep_graph);
  }
  if (hook != nullptr) call_hook(*hook, 0, leaves, arithmetic);
  for (auto& [order, entry] : leaves.entries) merge_parts(entry, arithmetic);
  return leaves;
}

const GradientTable& GradientAccess::table(const Gradients& gradients) {
  if (gradients.table_ != nullptr) return *gradients.table_;
  // Never destroyed, since a static object's destructor may still need it.
  static const auto* const none = or_memory_error([] { return new GradientTable; });
  return *none;
}

GradientTable& GradientAccess::own_table(Gradients& gradients) {
  // Unlike reading the count, making a copy orders what follows after another thread's release of its copy.
  if (std::shared_ptr(gradients.table_).use_count() != 2) {
    GradientTable copy = table(gradients);
    for (auto& [order, entry] : copy.entries) entry.gradient = entry.gradient.clone();
    gradients.table_ = shared_table(std::move(copy));
  }
  return *gradients.table_;
}

Gradients GradientAccess::adopt(GradientTable table) {
  for (auto& [order, entry] : table.entries) {
    entry.unrounded = {};
    entry.rounded = nullptr;
  }
  Gradients gradients;
  gradients.table_ = shared_table(std::move(table));
  return gradients;
}

}  // namespace detail

bool Gradients::contains(const AnyTensor& leaf) const {
  const detail::Node* node = detail::node_of(leaf);
  return node != nullptr && table_ != nullptr && table_->entries.contains(node->order());
}

std::size_t Gradients::size() const { return table_ != nullptr ? table_->entries.size() : 0; }

AnyTensor Gradients::gradient_of(const AnyTensor& leaf) const {
  const detail::Node* node = detail::node_of(leaf);
  if (contains(leaf)) return table_->entries.at(node->order()).gradient;
  const char* reason = "the loss does not depend on it";
  if (node == nullptr) {
    reason = "it is not tracked; use the tensor that require_grad() returns";
  } else if (!node->is_leaf()) {
    reason = "it is not a leaf, but a view or result of one; use the tensor that require_grad() returns";
  }
  detail::fail<GradientError>("gradients: there is none for this {} tensor: {}", leaf.shape(), reason);
}

}  // namespace kiln
