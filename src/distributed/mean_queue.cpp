// Each mean is cut into pieces, and each piece into one share for each rank. A piece goes through three stages:
//
//   scatter   Each rank sends each other rank that one's share of its values, straight from the caller's memory.
//   combine   It averages its own share, in the order of the ranks. So the bits depend on nothing but the values.
//   gather    It sends that share to the others.
//
// The result has a slot for each rank's share. Until the gather, the slots of the others hold what they have scattered,
// so no further memory is needed.
//
// The messages are point to point, because MPI's non-blocking collectives must start in the same order on all ranks,
// and a gather starts whenever its data have come. Each stage has a tag, within which messages keep their order.
#include "distributed/mean_queue.h"

#include <algorithm>

#include "core/function_ref.h"
#include "distributed/agreement.h"
#include "fusion/fusion.h"
#include "ops/kernel_operands.h"
#include "platform/floating_point_mode.h"

namespace kiln::detail {
namespace {

constexpr int scatter_tag = 1;
constexpr int gather_tag = 2;

/// The most in one message. The stages of a long mean then overlap, and a share is combined while it is in cache.
constexpr std::int64_t max_share_bytes = std::int64_t{1} << 19;

/// Writes the mean of the `ranks` arrays that `values_of` gives, each of `bytes`, to `mean`. A null array is zeros.
template <class T>
void write_mean(FunctionRef<const std::byte*(int rank)> values_of, int ranks, int bytes, std::byte* mean) {
  constexpr std::size_t chunk = 1024;
  static constexpr T zeros[chunk] = {};
  const std::size_t count = static_cast<std::size_t>(bytes) / sizeof(T);
  const auto divisor = static_cast<T>(ranks);
  for (std::size_t start = 0; start < count; start += chunk) {
    const std::size_t length = std::min(chunk, count - start);
    const auto row = [&](int rank) {
      const std::byte* values = values_of(rank);
      return values != nullptr ? reinterpret_cast<const T*>(values) + start : zeros;
    };
    T* out = reinterpret_cast<T*>(mean) + start;
    const T* total = row(0);
    for (int rank = 1; rank + 1 < ranks; ++rank, total = out) {
      const T* next = row(rank);
      for (std::size_t i = 0; i < length; ++i) out[i] = total[i] + next[i];
    }
    const T* last = row(ranks - 1);
    if (ranks == 1) {
      std::copy_n(last, length, out);
    } else {
      for (std::size_t i = 0; i < length; ++i) out[i] = (total[i] + last[i]) / divisor;
    }
  }
}

}  // namespace

struct MeanQueue::Piece {
  /// The last shares may be short or empty.
  int share_bytes(int rank) const {
    return static_cast<int>(std::clamp(bytes - rank * slot_bytes, std::int64_t{0}, slot_bytes));
  }
  std::byte* slot(int rank) const { return slots + rank * slot_bytes; }
  /// Null if this rank has no values.
  const std::byte* own_share(int rank) const {
    return own != nullptr ? own + std::min(rank * slot_bytes, bytes) : nullptr;
  }

  /// Where it begins in the whole mean, in bytes.
  std::int64_t offset;
  std::int64_t bytes;
  std::int64_t slot_bytes;
  AnyTensor result;
  std::byte* slots;
  /// For each rank a receive, which serves the scatter and then the gather. Then a send for each, for each of the two.
  PoolVector<MPI_Request> requests;
  AnyTensor values = {};
  const std::byte* own = nullptr;
};

MeanQueue::MeanQueue(const Communicator& group, const char* operation)
    : group_(group),
      operation_(operation),
      pieces_(std::make_unique<PoolVector<Piece>>()),
      statuses_(static_cast<std::size_t>(group.size())) {}

MeanQueue::~MeanQueue() {
  // After a failure of MPI, requests that are under way may still touch this memory, so it is never freed.
  if (mpi_error_ != MPI_SUCCESS) static_cast<void>(pieces_.release());  // NOLINT(bugprone-unused-return-value)
}

AnyTensor MeanQueue::reserve(std::int64_t count, DType dtype) {
  const std::int64_t ranks = group_.size();
  const std::int64_t size = element_size(dtype);
  const std::int64_t padded = (count + ranks - 1) / ranks * ranks;
  const AnyTensor result = fusion::allocated({padded}, dtype, Device::cpu());
  for (std::int64_t offset = 0; offset < count * size; offset += max_share_bytes * ranks) {
    pieces_->push_back({
        .offset = offset,
        .bytes = std::min(max_share_bytes * ranks, count * size - offset),
        .slot_bytes = std::min(max_share_bytes, (padded * size - offset) / ranks),
        .result = result,
        .slots = first_element(result) + offset,
        .requests = PoolVector<MPI_Request>(static_cast<std::size_t>(3 * ranks), MPI_REQUEST_NULL),
    });
  }
  ends_.push_back(pieces_->size());
  return result.narrow(0, 0, count);
}

void MeanQueue::start(const AnyTensor& values) {
  check(mpi_error_);
  for (const std::size_t end = ends_[means_started_++]; scattered_ < end; ++scattered_) {
    Piece& piece = (*pieces_)[scattered_];
    piece.values = values;
    if (values.has_value()) piece.own = first_element(values) + piece.offset;
    scatter(piece);
  }
}

void MeanQueue::advance(bool waits) {
  check(mpi_error_);
  for (; combined_ < scattered_; ++combined_) {
    Piece& piece = (*pieces_)[combined_];
    if (!are_done(piece.requests.data(), group_.size(), statuses_.data(), waits)) break;
    combine(piece);
    gather(piece);
  }
  for (; finished_ < combined_; ++finished_) {
    Piece& piece = (*pieces_)[finished_];
    if (!are_done(piece.requests.data(), 3 * group_.size(), MPI_STATUSES_IGNORE, waits)) break;
    piece.values = {};
    piece.result = {};
  }
}

bool MeanQueue::are_done(MPI_Request* requests, int count, MPI_Status* statuses, bool waits) {
  int done = 1;
  check(waits ? MPI_Waitall(count, requests, statuses) : MPI_Testall(count, requests, &done, statuses));
  return done != 0;
}

// A rank that has no values sends empty messages.
void MeanQueue::scatter(Piece& piece) {
  MPI_Request* receives = piece.requests.data();
  MPI_Request* sends = receives + group_.size();
  for (int step = 1; step < group_.size(); ++step) {
    const int other = (group_.rank() + step) % group_.size();
    check(MPI_Irecv(piece.slot(other), piece.share_bytes(group_.rank()), MPI_BYTE, other, scatter_tag,
                    native_handle(group_), receives + other));
    check(MPI_Isend(piece.own_share(other), piece.own != nullptr ? piece.share_bytes(other) : 0, MPI_BYTE, other,
                    scatter_tag, native_handle(group_), sends + other));
  }
}

void MeanQueue::combine(const Piece& piece) const {
  const auto values_of = [&](int rank) -> const std::byte* {
    if (rank == group_.rank()) return piece.own_share(rank);
    int received = 0;
    MPI_Get_count(&statuses_[static_cast<std::size_t>(rank)], MPI_BYTE, &received);
    return received > 0 ? piece.slot(rank) : nullptr;
  };
  const DefaultFloatingPointMode mode;
  const int bytes = piece.share_bytes(group_.rank());
  // The parts of complex numbers are averaged as real ones are.
  if (real_dtype(piece.result.dtype()) == DType::f64) {
    write_mean<double>(values_of, group_.size(), bytes, piece.slot(group_.rank()));
  } else {
    write_mean<float>(values_of, group_.size(), bytes, piece.slot(group_.rank()));
  }
}

void MeanQueue::gather(Piece& piece) {
  MPI_Request* receives = piece.requests.data();
  MPI_Request* sends = receives + group_.size() + group_.size();
  for (int step = 1; step < group_.size(); ++step) {
    const int other = (group_.rank() + step) % group_.size();
    check(MPI_Irecv(piece.slot(other), piece.share_bytes(other), MPI_BYTE, other, gather_tag, native_handle(group_),
                    receives + other));
    check(MPI_Isend(piece.slot(group_.rank()), piece.share_bytes(group_.rank()), MPI_BYTE, other, gather_tag,
                    native_handle(group_), sends + other));
  }
}

void MeanQueue::check(int code) {
  mpi_error_ = code;
  check_mpi(operation_, code);
}

}  // namespace kiln::detail
