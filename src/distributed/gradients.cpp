// Averaging gradients, several in each message.
#include "autodiff/backward.h"
#include "core/fail.h"
#include "distributed/agreement.h"
#include "distributed/collectives.h"
#include "fusion/fusion.h"
#include "kiln/joining.h"
#include "ops/operators.h"
#include "ops/transfer.h"

namespace kiln {
namespace detail {
namespace {

constexpr const char* averaging = "average_gradients";

/// The leaves for which some rank has a gradient.
TensorList reached_leaves(const Communicator& group, const Gradients& gradients, const std::vector<AnyTensor>& leaves) {
  // The ranks agree on the highest of these.
  enum Finding : int { absent, present, bad_index };
  PoolVector<int> findings(leaves.size(), absent);
  for (std::size_t i = 0; i < leaves.size(); ++i) {
    if (gradients.contains(leaves[i])) findings[i] = is_readable(gradients[leaves[i]]) ? present : bad_index;
  }
  check_mpi(averaging, MPI_Allreduce(MPI_IN_PLACE, findings.data(), static_cast<int>(leaves.size()), MPI_INT, MPI_MAX,
                                     native_handle(group)));
  TensorList reached;
  for (std::size_t i = 0; i < leaves.size(); ++i) {
    if (findings[i] == bad_index) {
      fail<IndexError>("{}: on some rank, the gradient of tensor {} comes from an index that was out of range",
                       averaging, i);
    }
    if (findings[i] == present) reached.push_back(leaves[i]);
  }
  return reached;
}

void average_bucket(const Communicator& group, const Gradients& gradients, std::span<const AnyTensor> leaves,
                    GradientTable& table) {
  TensorList parts;
  parts.reserve(leaves.size());
  for (const AnyTensor& leaf : leaves) {
    parts.push_back(gradients.contains(leaf) ? on_device(gradients[leaf], Device::cpu()).flatten()
                                             : fusion::converted(0, {leaf.size()}, leaf.dtype(), Device::cpu()));
  }
  const AnyTensor means = agreed_all_reduce(group, averaging, cat(parts, 0), Reduction::mean);
  std::int64_t start = 0;
  for (const AnyTensor& leaf : leaves) {
    GradientTable::Entry& entry = table.entries[node_of(leaf)->order()];
    entry.node = Ref<Node>(node_of(leaf));
    entry.gradient = means.narrow(0, start, leaf.size()).reshape(leaf.shape()).to(leaf.device());
    start += leaf.size();
  }
}

}  // namespace
}  // namespace detail

void average_gradients(const Communicator& group, Gradients& gradients, const std::vector<AnyTensor>& leaves,
                       const AveragingOptions& options) {
  using namespace detail;
  check_agreement(group, averaging, options.bucket_bytes, leaves, true);
  const NoGrad untracked;
  const TensorList reached = reached_leaves(group, gradients, leaves);
  GradientTable table = GradientAccess::table(gradients);
  for (auto first = reached.begin(); first != reached.end();) {
    auto end = first + 1;
    std::int64_t bytes = first->byte_size();
    while (end != reached.end() && end->dtype() == first->dtype() && bytes + end->byte_size() <= options.bucket_bytes) {
      bytes += end++->byte_size();
    }
    average_bucket(group, gradients, {first, end}, table);
    first = end;
  }
  gradients = GradientAccess::adopt(std::move(table));
}

}  // namespace kiln
