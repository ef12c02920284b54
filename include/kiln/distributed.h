/// \file
/// Operations across the processes of an MPI job. A program that includes this links `kiln::mpi`.
///
/// Each is collective: all ranks call it, in the same order, and one thread at a time. The ranks first compare their
/// arguments, so if those differ they all throw and can go on: `ShapeError` for the shape, `TypeError` for the dtype,
/// and `ValueError` for anything else. A tensor may have any layout and device, and the result is on that device. No
/// gradient crosses, so a tracked tensor is a `GradientError` outside a `NoGrad` scope. A tensor that a GPU computed
/// from a bad index is an `IndexError` on all ranks. A failure of MPI, and a call in a child of `fork`, is a
/// `DeviceError`.
#pragma once

#include <mpi.h>

#include <concepts>
#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "kiln/autodiff.h"
#include "kiln/detail/named_only.h"
#include "kiln/named_tensors.h"
#include "kiln/reduction.h"
#include "kiln/tensor.h"

namespace kiln {

namespace detail {

struct CommunicatorAccess;

}  // namespace detail

/// A group of processes. Kiln's messages never meet the program's own.
class Communicator {
 public:
  /// All processes of the job. Unless the program has, the first call starts MPI, and ends it at exit. It also divides
  /// `thread_count()` among the ranks that share cores, unless that has been set.
  static Communicator world();

  /// Collective, and MPI must be running. The caller keeps `communicator`.
  explicit Communicator(MPI_Comm communicator);

  int rank() const { return rank_; }
  int size() const { return size_; }

 private:
  friend struct detail::CommunicatorAccess;

  std::shared_ptr<const MPI_Comm> handle_;
  int rank_ = 0;
  int size_ = 0;
};

namespace detail {

AnyTensor all_reduce(const Communicator& group, const AnyTensor& x, Reduction reduction);
AnyTensor reduce_scatter(const Communicator& group, const AnyTensor& x, Reduction reduction);
AnyTensor broadcast(const Communicator& group, const AnyTensor& x, int root);
AnyTensor all_gather(const Communicator& group, const AnyTensor& x);

}  // namespace detail

/// The elements combined over all ranks, in the dtype of `x`. Every rank gets the same bits. Integers have no mean,
/// `Bool` has only `max` and `min`, and `Complex` all but those two.
template <int Rank, Kind K>
[[nodiscard]] Tensor<Rank, K> all_reduce(const Communicator& group, const Tensor<Rank, K>& x, Reduction reduction) {
  return detail::typed<Rank, K>(detail::all_reduce(group, x, reduction));
}

/// This rank's part of that, when the first axis is cut into equal parts. Throws `ShapeError` unless it can be.
template <int Rank, Kind K>
[[nodiscard]] Tensor<Rank, K> reduce_scatter(const Communicator& group, const Tensor<Rank, K>& x, Reduction reduction) {
  // For an `AnyTensor` the core checks this after the ranks have compared their shapes, so that all of them throw.
  static_assert(Rank != 0, "kiln: reduce_scatter needs an axis to cut");
  return detail::typed<Rank, K>(detail::reduce_scatter(group, x, reduction));
}

/// The `x` of rank `root`. That of any other gives only the shape, dtype and device.
template <int Rank, Kind K>
[[nodiscard]] Tensor<Rank, K> broadcast(const Communicator& group, const Tensor<Rank, K>& x, int root = 0) {
  return detail::typed<Rank, K>(detail::broadcast(group, x, root));
}

/// The same for a list, whose names must agree too. This starts all ranks from the root's weights and buffers:
/// `nn::load_state_dict(net, broadcast(world, nn::state_dict(net)))`. A quantized tensor stays as it is, and is a
/// `ValueError` unless it has the root's values already.
[[nodiscard]] NamedTensors broadcast(const Communicator& group, const NamedTensors& tensors, int root = 0);

/// The tensors of all ranks in their order, joined along the first axis. Those of rank 0 become a vector.
template <int Rank, Kind K>
[[nodiscard]] auto all_gather(const Communicator& group, const Tensor<Rank, K>& x) {
  constexpr int rank = Rank == 0 ? 1 : Rank;
  return detail::typed<rank, K>(detail::all_gather(group, x));
}

/// The optional settings of `average_gradients`.
struct AveragingOptions {
  /// Gradients of less than 128 KiB are packed into buckets of up to this size. Others travel alone, and are not
  /// copied.
  std::int64_t bucket_bytes = std::int64_t{1} << 20;
};

/// The optional settings of the `backward` that averages.
struct AveragedBackwardOptions {
  detail::NamedOnly named = {};
  /// This rank's gradients from earlier micro-batches, which are added before the mean is taken.
  Gradients accumulated = {};
  /// As in `BackwardOptions`.
  bool keep_graph = false;
  /// As in `AveragingOptions`.
  std::int64_t bucket_bytes = AveragingOptions().bucket_bytes;
};

namespace detail {

/// A list of tensors, with a name for each or with none.
struct TensorArguments {
  explicit TensorArguments(const std::vector<AnyTensor>& list) : tensors(list.begin(), list.end()) {}
  explicit TensorArguments(const NamedTensors& list);

  TensorList tensors;
  PoolVector<std::string_view> names;
};

void average_gradients(const Communicator& group, Gradients& gradients, const TensorArguments& leaves,
                       const AveragingOptions& options);
Gradients averaged_backward(const Communicator& group, const AnyTensor& loss, const TensorArguments& leaves,
                            const AveragedBackwardOptions& options);

}  // namespace detail

/// Replaces the gradient of each of `leaves` by its mean over the ranks, whose lists must correspond. A rank that has
/// none for a leaf counts as zeros; if no rank has, there stays none. The gradients of other leaves stay this rank's
/// own. For an f16 or bf16 leaf the mean is taken and kept in f32, as the sums of `+=` are. Throws `GradientError` for
/// a tensor that is no leaf. If it throws on one rank it does on all, and has changed nothing.
void average_gradients(const Communicator& group, Gradients& gradients, const std::vector<AnyTensor>& leaves,
                       const AveragingOptions& options = {});
/// The same for `nn::parameters(net)`. It skips those that all ranks have frozen since.
template <std::same_as<NamedTensors> Named>
void average_gradients(const Communicator& group, Gradients& gradients, const Named& parameters,
                       const AveragingOptions& options = {}) {
  detail::average_gradients(group, gradients, detail::TensorArguments(parameters), options);
}

/// `backward(loss)` and `average_gradients` in one: each gradient is sent as soon as it is complete, while the pass
/// goes on. The ranks' graphs may differ. A loss that is not tracked counts as zeros, but if no rank's is, that is a
/// `GradientError`.
///
/// If the pass throws on one rank, the others throw too, and all can go on. They get its message, and its type if that
/// is one of Kiln's, or else `Error`.
template <int Rank, Kind K>
[[nodiscard]] Gradients backward(const Communicator& group, const Tensor<Rank, K>& loss,
                                 const std::vector<AnyTensor>& leaves, const AveragedBackwardOptions& options = {}) {
  static_assert(K == Float || K == detail::dynamic_kind, "kiln: backward needs a Float loss");
  return detail::averaged_backward(group, loss, detail::TensorArguments(leaves), options);
}
/// The same for `nn::parameters(net)`.
template <int Rank, Kind K, std::same_as<NamedTensors> Named>
[[nodiscard]] Gradients backward(const Communicator& group, const Tensor<Rank, K>& loss, const Named& parameters,
                                 const AveragedBackwardOptions& options = {}) {
  static_assert(K == Float || K == detail::dynamic_kind, "kiln: backward needs a Float loss");
  return detail::averaged_backward(group, loss, detail::TensorArguments(parameters), options);
}

}  // namespace kiln
