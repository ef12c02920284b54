// Finds the part of a graph that lies between its roots and chosen tensors, and runs backward passes over that alone.
#include "ops/gradients/pullback.h"

#include <algorithm>
#include <utility>

#include "fusion/fusion.h"
#include "ops/gradients/backward.h"
#include "ops/operators.h"

namespace kiln::detail {

PoolVector<Ref<Node>> sources_of(const AnyTensor& result, std::uint64_t boundary) {
  PoolVector<Ref<Node>> sources;
  PoolSet<std::uint64_t> seen;
  PoolVector<Ref<Node>> waiting = {Ref<Node>(node_of(result))};
  while (!waiting.empty()) {
    const Ref<Node> node = std::move(waiting.back());
    waiting.pop_back();
    if (!node || !seen.insert(node->order()).second) continue;
    if (node->order() < boundary) {
      sources.push_back(node);
    } else if (const Ref<Record> record = node->take_record(true)) {
      waiting.insert(waiting.end(), record->inputs.begin(), record->inputs.end());
    }
  }
  std::sort(sources.begin(), sources.end(),
            [](const Ref<Node>& a, const Ref<Node>& b) { return a->order() < b->order(); });
  return sources;
}

Pullback::Pullback(TensorList targets) : targets_(std::move(targets)), first_(next_order()) {
  for (const AnyTensor& target : targets_) {
    const std::uint64_t order = node_of(target)->order();
    known_[order] = true;
    first_ = std::min(first_, order);
    boundary_ = std::max(boundary_, order + 1);
  }
}

bool Pullback::reaches(const AnyTensor& x) { return node_of(x) != nullptr && wants(*node_of(x)); }

// A graph can be millions deep, so the nodes that wait for their inputs' answers are in a list and not on the stack.
bool Pullback::wants(Node& node) {
  if (node.order() < first_) return false;
  if (const auto found = known_.find(node.order()); found != known_.end()) return found->second;
  PoolVector<Ref<Node>> waiting = {Ref<Node>(&node)};
  while (!waiting.empty()) {
    const Ref<Node> next = waiting.back();
    const std::size_t depth = waiting.size();
    const Ref<Record> record = next->take_record(true);
    // A consumed node may have led to a target, so the pass must meet it and throw.
    bool leads = !record && !next->is_leaf();
    if (record && !known_.contains(next->order())) {
      for (const Ref<Node>& input : record->inputs) {
        if (!input || input->order() < first_) continue;
        const auto found = known_.find(input->order());
        if (found == known_.end()) waiting.push_back(input);
        leads = leads || (found != known_.end() && found->second);
      }
    }
    if (waiting.size() > depth) continue;
    known_.try_emplace(next->order(), leads);
    waiting.pop_back();
  }
  return known_.at(node.order());
}

AnyTensor Pullback::amended(const GivenGradient& given) {
  return amend_ != nullptr ? (*amend_)(given) : given.gradient;
}

TensorList Pullback::operator()(const TensorList& roots, const TensorList& seeds, bool differentiable,
                                const Amend* amend) {
  const ContextScope recording(current_context.records_gradients, differentiable);
  const ContextScope amending(amend_, amend);
  const std::uint64_t start = next_order();
  PoolVector<const AnyTensor*> inputs;
  for (std::size_t i = 0; i < roots.size(); ++i) inputs.push_back(seeds[i].has_value() ? &roots[i] : nullptr);
  const AnyTensor nothing = fusion::converted(0, {}, DType::f32, Device::cpu());
  const AnyTensor origin = record_jointly(nothing.detach(), inputs, Keeps::nothing, [&](const JointBackward& step) {
    for (std::size_t i = 0; i < seeds.size(); ++i) {
      if (step.wants(i)) step.give(i, seeds[i]);
    }
  });
  const GradientTable table =
      propagate(*node_of(origin), nothing, {.keep_graph = true, .differentiable = differentiable}, gradient_arithmetic,
                boundary_, nullptr, this);
  // No later pass meets the nodes that this one has made, such as those of a checkpoint's replay.
  known_.erase(known_.lower_bound(start), known_.end());

  TensorList gradients;
  for (const AnyTensor& target : targets_) {
    const auto found = table.entries.find(node_of(target)->order());
    gradients.push_back(found != table.entries.end() ? found->second.gradient : zeros_like(target));
  }
  return gradients;
}

}  // namespace kiln::detail
