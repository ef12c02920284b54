// Averaging gradients, during the backward pass or after it.
//
// The ranks first agree on the buckets and their order. From then on each sends every bucket whatever happens to it,
// so none waits in vain. Only at the end do they learn whether any has failed, and which leaves none has reached.
#include "ops/gradients/gradients.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "core/context.h"
#include "core/fail.h"
#include "distributed/agreement.h"
#include "distributed/buckets.h"
#include "distributed/failure.h"
#include "distributed/mean_queue.h"
#include "ops/gradients/backward.h"
#include "ops/operators.h"
#include "ops/tensor/export.h"

namespace kiln {
namespace detail {
namespace {

constinit thread_local bool is_averaging = false;

/// One call of `average_gradients`, or of the `backward` that averages.
class Averaging final : GradientHook {
 public:
  /// `earlier` are the gradients that this rank has before the pass.
  Averaging(const Communicator& group, const char* operation, const TensorArguments& leaves, const Gradients& earlier)
      : group_(group),
        operation_(operation),
        leaves_(leaves.tensors),
        names_(leaves.names),
        earlier_(earlier),
        last_readers_(leaves_.size(), std::numeric_limits<std::uint64_t>::max()),
        is_reached_(leaves_.size()),
        queue_(group, operation) {}

  /// Without a `loss` there is no pass.
  Gradients run(const AnyTensor* loss, const BackwardOptions& options, std::int64_t bucket_bytes) {
    // The messages of the two calls could not be told apart.
    if (is_averaging) fail<GradientError>("{}: a gradient rule cannot call it while gradients are sent", operation_);
    const ContextScope averaging(is_averaging, true);
    check_agreement(group_, operation_, bucket_bytes, leaves_, Expects::leaves, names_);
    const NoGrad untracked;
    plan(loss, bucket_bytes);

    Gradients unlisted;
    failure_.attempt([&] {
      if (loss != nullptr && is_differentiated(*loss)) {
        unlisted = backward_with_hook(*loss, options, this);
      } else {
        before_node(0, [](const Node&) { return AnyTensor(); });
      }
    });
    for (; buckets_sent_ < buckets_.size(); ++buckets_sent_) queue_.start({});
    queue_.finish();

    keep_maximum(is_reached_);
    Gradients result = earlier_;
    failure_.attempt([&] {
      if (unlisted.size() > 0) result += unlisted;
      replace_entries(result, means());
    });
    failure_.throw_on_all_ranks(group_, operation_);
    return result;
  }

 private:
  /// An untracked loss needs no pass, unless that is to report its shape.
  static bool is_differentiated(const AnyTensor& loss) { return loss.requires_grad() || loss.size() != 1; }

  void keep_maximum(PoolVector<std::int64_t>& values) const {
    check_mpi(operation_, MPI_Allreduce(MPI_IN_PLACE, values.data(), static_cast<int>(values.size()), MPI_INT64_T,
                                        MPI_MAX, native_handle(group_)));
  }

  /// A leaf's place in the order is the latest at which any rank's pass completes it. So the order follows the graphs,
  /// and not the list.
  void plan(const AnyTensor* loss, std::int64_t bucket_bytes) {
    // The last says whether there will be a pass.
    PoolVector<std::int64_t> times(leaves_.size() + 1, -1);
    failure_.attempt([&] {
      PoolMap<std::uint64_t, LeafCompletion> completions;
      if (loss != nullptr && is_differentiated(*loss)) times.back() = 0;
      if (loss != nullptr && loss->requires_grad()) completions = leaf_completions(*node_of(*loss));
      PoolSet<const Node*> seen;
      for (std::size_t i = 0; i < leaves_.size(); ++i) {
        const Node* node = node_of(leaves_[i]);
        if (node == nullptr || !seen.insert(node).second) continue;
        if (const auto found = completions.find(node->order()); found != completions.end()) {
          last_readers_[i] = found->second.last_reader;
          times[i] = found->second.nodes_visited;
        } else if (earlier_.contains(leaves_[i])) {
          times[i] = 0;
        }
      }
    });
    keep_maximum(times);
    failure_.attempt([&] {
      buckets_ = plan_buckets(leaves_, times, bucket_bytes);
      for (const Bucket& bucket : buckets_) results_.push_back(queue_.reserve(bucket.count, bucket.dtype));
    });
    failure_.throw_on_all_ranks(group_, operation_);
    if (loss != nullptr && times.back() < 0) {
      fail<GradientError>(
          "{}: the loss is tracked on no rank: it depends on no tensor from require_grad(), or was computed in a "
          "NoGrad scope",
          operation_);
    }
  }

  void before_node(std::uint64_t order, Take take) override {
    while (buckets_sent_ < buckets_.size()) {
      const Bucket& bucket = buckets_[buckets_sent_];
      while (gradients_.size() < bucket.members.size()) {
        const std::size_t member = bucket.members[gradients_.size()];
        if (last_readers_[member] <= order) return queue_.progress();
        gradients_.push_back(own_gradient(member, take(*node_of(leaves_[member]))));
      }
      const AnyTensor values = packed(bucket, leaves_, gradients_);
      gradients_.clear();
      queue_.start(values);
      ++buckets_sent_;
    }
    queue_.progress();
  }

  /// All that this rank has for a leaf, which has got `latest` from the pass. Either may have no value.
  AnyTensor own_gradient(std::size_t index, AnyTensor latest) {
    if (earlier_.contains(leaves_[index])) {
      const AnyTensor earlier = unrounded_gradient(earlier_, leaves_[index]);
      latest = latest.has_value() ? earlier + latest : earlier;
    }
    if (!latest.has_value()) return latest;
    is_reached_[index] = 1;
    try {
      check_readable(latest);
    } catch (const IndexError& error) {
      fail<IndexError>("{}: the gradient of {} comes from an index that was out of range: {}", operation_,
                       label_of(index, names_), error.what());
    }
    return latest;
  }

  GradientTable means() {
    GradientTable table;
    for (std::size_t i = 0; i < buckets_.size(); ++i) {
      TensorList parts = unpacked(buckets_[i], leaves_, std::exchange(results_[i], {}));
      for (std::size_t j = 0; j < parts.size(); ++j) {
        const std::size_t member = buckets_[i].members[j];
        Node* node = node_of(leaves_[member]);
        if (is_reached_[member] != 0) table.entries[node->order()] = entry_from(Ref<Node>(node), std::move(parts[j]));
      }
    }
    return table;
  }

  const Communicator& group_;
  const char* operation_;
  std::span<const AnyTensor> leaves_;
  std::span<const std::string_view> names_;
  const Gradients& earlier_;
  /// For each leaf, as in `LeafCompletion`. One that this rank's graph lacks is complete from the start.
  PoolVector<std::uint64_t> last_readers_;
  /// For each leaf, whether this rank has a gradient for it, and in the end whether any has.
  PoolVector<std::int64_t> is_reached_;
  PoolVector<Bucket> buckets_;
  /// For each bucket, the vector that its mean goes to.
  TensorList results_;
  std::size_t buckets_sent_ = 0;
  /// Those that the next bucket has so far.
  TensorList gradients_;
  MeanQueue queue_;
  SharedFailure failure_;
};

}  // namespace

void average_gradients(const Communicator& group, Gradients& gradients, const TensorArguments& leaves,
                       const AveragingOptions& options) {
  gradients = Averaging(group, "average_gradients", leaves, gradients).run(nullptr, {}, options.bucket_bytes);
}

Gradients averaged_backward(const Communicator& group, const AnyTensor& loss, const TensorArguments& leaves,
                            const AveragedBackwardOptions& options) {
  return Averaging(group, "backward", leaves, options.accumulated)
      .run(&loss, {.keep_graph = options.keep_graph}, options.bucket_bytes);
}

}  // namespace detail

void average_gradients(const Communicator& group, Gradients& gradients, const std::vector<AnyTensor>& leaves,
                       const AveragingOptions& options) {
  detail::average_gradients(group, gradients, detail::TensorArguments(leaves), options);
}

}  // namespace kiln
