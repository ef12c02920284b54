#include "autodiff/backward.h"

#include "core/fail.h"
#include "fusion/fusion.h"

namespace kiln {
namespace detail {
namespace {

class RecordingScope {
 public:
  explicit RecordingScope(bool enabled) : was_enabled_(set_recording(enabled)) {}
  ~RecordingScope() { set_recording(was_enabled_); }
  RecordingScope(const RecordingScope&) = delete;
  RecordingScope& operator=(const RecordingScope&) = delete;

 private:
  bool was_enabled_;
};

}  // namespace

// All state is local, so threads can differentiate graphs that share leaves. A node is made after its inputs, so the
// latest one that waits has received all its gradients.
GradientTable propagate(Node& root, const AnyTensor& seed, const BackwardOptions& options,
                        const GradientArithmetic& arithmetic, std::uint64_t boundary) {
  const RecordingScope scope(options.differentiable);
  GradientTable waiting;
  GradientTable leaves;
  const auto deliver = [&](Node& node, AnyTensor gradient) {
    const bool ends = node.is_leaf() || node.order() < boundary;
    auto& [owner, total] = (ends ? leaves : waiting).entries[node.order()];
    total = owner ? arithmetic.add(total, gradient) : std::move(gradient);
    owner = Ref<Node>(&node);
    // Left pending, it would keep the values that it is computed from.
    if (node.is_leaf()) total.eval();
  };

  deliver(root, seed);
  while (!waiting.entries.empty()) {
    const auto [node, gradient] = std::move(waiting.entries.extract(waiting.entries.begin()).mapped());
    const Ref<Record> record = node->take_record(options.keep_graph || options.differentiable);
    if (!record) {
      fail<GradientError>(
          "backward: the graph of a {} tensor has been consumed; give the earlier call {{.keep_graph = true}}",
          node->shape());
    }
    const bool tracks_result = options.differentiable && record->result.has_value();
    const AnyTensor result = tracks_result ? attached(fusion::snapshot(record->result), node) : record->result;
    const std::span<const Ref<Node>> inputs = record->inputs;
    const auto give = [&](std::size_t i, const AnyTensor& part) {
      deliver(*inputs[i], arithmetic.conform(part, inputs[i]->shape(), inputs[i]->dtype()));
    };
    record->differentiate({gradient, result, inputs, give});
  }
  for (auto& [order, entry] : leaves.entries) entry.gradient = arithmetic.clone(entry.gradient);
  return leaves;
}

}  // namespace detail

bool Gradients::contains(const AnyTensor& leaf) const {
  const detail::Node* node = detail::node_of(leaf);
  return node != nullptr && table_ != nullptr && table_->entries.contains(node->order());
}

std::size_t Gradients::size() const { return table_ != nullptr ? table_->entries.size() : 0; }

AnyTensor Gradients::operator[](const AnyTensor& leaf) const {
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
