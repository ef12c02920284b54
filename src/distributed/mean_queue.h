// Means over the ranks that are taken while the caller does other work.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "kiln/distributed.h"

namespace kiln::detail {

/// A row of non-blocking all-reduces. All ranks `reserve` the same ones, `start` them all in that order, and `finish`.
///
/// Only `reserve` allocates. So a rank that fails later, even for want of memory, can still do its part.
class MeanQueue {
 public:
  MeanQueue(const Communicator& group, const char* operation);
  ~MeanQueue();
  MeanQueue(const MeanQueue&) = delete;
  MeanQueue& operator=(const MeanQueue&) = delete;

  /// Returns the vector on the host that will hold the mean after `finish`. `dtype` is f32 or f64.
  AnyTensor reserve(std::int64_t count, DType dtype);

  /// Starts the next mean with this rank's `values`, which are computed, row-major and on the host, and do not change.
  /// Without a value they count as zeros.
  void start(const AnyTensor& values);

  /// Does what it can without waiting. MPI moves most data only during such calls.
  void progress() { advance(false); }
  void finish() { advance(true); }

 private:
  struct Piece;

  void advance(bool waits);
  bool are_done(MPI_Request* requests, int count, MPI_Status* statuses, bool waits);
  void scatter(Piece& piece);
  void combine(const Piece& piece) const;
  void gather(Piece& piece);
  void check(int code);

  const Communicator& group_;
  const char* operation_;
  std::unique_ptr<PoolVector<Piece>> pieces_;
  /// For each mean, the number of pieces up to its end.
  PoolVector<std::size_t> ends_;
  PoolVector<MPI_Status> statuses_;
  std::size_t means_started_ = 0;
  // The numbers of pieces that have come through each stage.
  std::size_t scattered_ = 0;
  std::size_t combined_ = 0;
  std::size_t finished_ = 0;
  int mpi_error_ = MPI_SUCCESS;
};

}  // namespace kiln::detail
