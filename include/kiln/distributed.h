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

#include <cstdint>
#include <memory>
#include <vector>

#include "kiln/autodiff.h"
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

/// The elements combined over all ranks, in the dtype of `x`. Every rank gets the same bits. Integers have no mean, and
/// `Bool` only `max` and `min`.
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

/// The tensors of all ranks in their order, joined along the first axis. Those of rank 0 become a vector.
template <int Rank, Kind K>
[[nodiscard]] auto all_gather(const Communicator& group, const Tensor<Rank, K>& x) {
  constexpr int rank = Rank == 0 ? 1 : Rank;
  return detail::typed<rank, K>(detail::all_gather(group, x));
}

/// The optional settings of `average_gradients`.
struct AveragingOptions {
  /// Adjacent gradients of one dtype travel together, up to this size.
  std::int64_t bucket_bytes = std::int64_t{16} << 20;
};

/// Replaces the gradient of each of `leaves` by its mean over the ranks, whose lists must correspond. A rank that has
/// none for a leaf counts as zeros; if no rank has, there stays none. Throws `GradientError` for a tensor that is no
/// leaf.
void average_gradients(const Communicator& group, Gradients& gradients, const std::vector<AnyTensor>& leaves,
                       const AveragingOptions& options = {});

}  // namespace kiln
