// Makes and destroys the nodes of the recorded graph.
#include "autodiff/graph.h"

#include <utility>
#include "fusion/fusion.h"
#include "kiln/autodiff.h"
#include "platform/flag_lock.h"

namespace kiln {

NoGrad::NoGrad() : was_recording_(std::exchange(detail::current_context.records_gradients, false)) {}

NoGrad::~NoGrad() { detail::current_context.records_gradients = was_recording_; }

namespace detail {
namespace {

constinit std::atomic<std::uint64_t> nodes_made{0};

}  // namespace

Node::Node(const AnyTensor& value, Ref<Record> record, Keeps keeps)
    : shape_(value.shape()),
      dtype_(value.dtype()),
      is_leaf_(!record),
      is_consumable_(keeps != Keeps::nothing),
      order_(nodes_made.fetch_add(1, std::memory_order_relaxed)),
      record_(std::move(record)) {}

Ref<Record> Node::take_record(bool keep) {
  const SpinLock lock(lock_);
  if (keep || !is_consumable_) return record_;
  return std::exchange(record_, nullptr);
}

std::shared_ptr<const AnyTensor> Node::shared_handle(const AnyTensor& leaf) {
  std::shared_ptr<const AnyTensor> fresh = share_new<AnyTensor>(leaf);
  const SpinLock lock(lock_);
  std::shared_ptr<const AnyTensor> known = shared_handle_.lock();
  if (!known) shared_handle_ = fresh;
  // A value that was saved for a rule has the leaf's node too, but a storage of its own.
  return known && &view_of(*known) == &view_of(leaf) ? known : fresh;
}

// Destroying a node releases its inputs, and a graph can be millions deep, so they wait in a list and not on the stack.
void Node::destroy() const {
  constinit thread_local const Node* waiting = nullptr;
  constinit thread_local bool destroying = false;
  next_to_destroy_ = std::exchange(waiting, this);
  if (std::exchange(destroying, true)) return;
  while (waiting != nullptr) delete std::exchange(waiting, waiting->next_to_destroy_);
  destroying = false;
}

AnyTensor attached(AnyTensor x, Ref<Node> node) {
  View& view = view_of(x);
  // The storage of a view is marked already, and other threads may be reading it.
  if (node && !view.storage->tracked) view.storage->tracked = true;
  view.node = std::move(node);
  return x;
}

AnyTensor saved(const AnyTensor& x) { return attached(fusion::snapshot(x), Ref<Node>(node_of(x))); }

std::uint64_t next_order() { return nodes_made.load(std::memory_order_relaxed); }

AnyTensor attach_record(AnyTensor result, Inputs inputs, Ref<Record> record, Keeps keeps) {
  record->inputs.reserve(inputs.size());
  for (const AnyTensor* input : inputs) record->inputs.emplace_back(input != nullptr ? node_of(*input) : nullptr);
  if (keeps == Keeps::result) record->result = fusion::snapshot(result);
  Ref<Node> node = make_ref<Node>(result, std::move(record), keeps);
  return attached(std::move(result), std::move(node));
}

}  // namespace detail
}  // namespace kiln
