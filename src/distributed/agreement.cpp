// Compares the arguments of a collective operation across the ranks.
#include "distributed/agreement.h"

#include <algorithm>
#include <string_view>

#include "autodiff/graph.h"
#include "core/fail.h"
#include "ops/tensor/export.h"

namespace kiln::detail {
namespace {

struct Call {
  char operation[24];
  std::int64_t setting;
  std::int64_t tensors;
};

enum class Fitness : std::int64_t { fit, no_value, tracked, no_leaf, bad_index };

struct Description {
  Fitness fitness;
  std::int64_t dtype;
  std::int64_t rank;
  std::int64_t sizes[max_rank];

  Shape shape() const { return std::span(sizes, static_cast<std::size_t>(rank)); }
};

Description describe(const AnyTensor& x, bool takes_leaves) {
  if (!x.has_value()) return {Fitness::no_value, 0, 0, {}};
  Description description = {Fitness::fit, static_cast<std::int64_t>(plain_dtype(x.dtype())), x.rank(), {}};
  std::ranges::copy(x.shape(), description.sizes);
  if (takes_leaves && (node_of(x) == nullptr || !node_of(x)->is_leaf())) description.fitness = Fitness::no_leaf;
  if (!takes_leaves && !is_readable(x)) description.fitness = Fitness::bad_index;
  if (!takes_leaves && is_tracked(x)) description.fitness = Fitness::tracked;
  return description;
}

/// The values of all ranks, in the order of the ranks.
template <class T>
PoolVector<T> from_all(const Communicator& group, const char* operation, const PoolVector<T>& own) {
  PoolVector<T> all(own.size() * static_cast<std::size_t>(group.size()));
  const auto bytes = static_cast<int>(own.size() * sizeof(T));
  check_mpi(operation, MPI_Allgather(own.data(), bytes, MPI_BYTE, all.data(), bytes, MPI_BYTE, native_handle(group)));
  return all;
}

void check_calls(const Communicator& group, const char* operation, std::int64_t setting, std::int64_t tensors) {
  Call own = {{}, setting, tensors};
  std::string_view(operation).copy(own.operation, sizeof own.operation - 1);
  const PoolVector<Call> calls = from_all<Call>(group, operation, {own});
  for (std::size_t rank = 1; rank < calls.size(); ++rank) {
    const std::string_view first = calls[0].operation;
    const std::string_view other = calls[rank].operation;
    if (other != first) fail<ValueError>("{}: rank 0 has called {}, but rank {} {}", operation, first, rank, other);
    if (calls[rank].setting != calls[0].setting) {
      fail<ValueError>("{}: ranks 0 and {} differ in the argument after the tensors", operation, rank);
    }
    if (calls[rank].tensors != calls[0].tensors) {
      fail<ShapeError>("{}: rank 0 has {} tensors, but rank {} has {}", operation, calls[0].tensors, rank,
                       calls[rank].tensors);
    }
  }
}

}  // namespace

void check_mpi(const char* operation, int code) {
  if (code == MPI_SUCCESS) return;
  char text[MPI_MAX_ERROR_STRING] = {};
  int length = 0;
  MPI_Error_string(code, text, &length);
  fail<DeviceError>("{}: MPI has failed: {}", operation, std::string_view(text));
}

bool is_readable(const AnyTensor& x) try {
  check_readable(x);
  return true;
} catch (const IndexError&) {
  return false;
}

void check_agreement(const Communicator& group, const char* operation, std::int64_t setting,
                     std::span<const AnyTensor> tensors, bool takes_leaves) {
  check_is_rank(operation);
  check_calls(group, operation, setting, std::ssize(tensors));
  PoolVector<Description> own(tensors.size());
  std::ranges::transform(tensors, own.begin(), [&](const AnyTensor& x) { return describe(x, takes_leaves); });
  const PoolVector<Description> all = from_all(group, operation, own);
  for (std::size_t i = 0; i < all.size(); ++i) {
    const Description& first = all[i % own.size()];
    const Description& other = all[i];
    const std::size_t rank = i / own.size();
    const auto which = [&] { return takes_leaves ? fmt::format("tensor {}", i % own.size()) : "the tensor"; };
    if (other.fitness == Fitness::no_value)
      fail<ValueError>("{}: {} has no value on rank {}", operation, which(), rank);
    if (other.fitness == Fitness::tracked) {
      fail<GradientError>("{}: {} is tracked on rank {}, and no gradient crosses; pass detach()", operation, which(),
                          rank);
    }
    if (other.fitness == Fitness::no_leaf) {
      fail<GradientError>("{}: {} is not a leaf on rank {}; pass what require_grad() returns", operation, which(),
                          rank);
    }
    if (other.fitness == Fitness::bad_index) {
      fail<IndexError>("{}: {} comes from an index that was out of range on rank {}", operation, which(), rank);
    }
    if (other.shape() != first.shape()) {
      fail<ShapeError>("{}: {} is {} on rank 0, but {} on rank {}", operation, which(), first.shape(), other.shape(),
                       rank);
    }
    if (other.dtype != first.dtype) {
      fail<TypeError>("{}: {} is {} on rank 0, but {} on rank {}", operation, which(), static_cast<DType>(first.dtype),
                      static_cast<DType>(other.dtype), rank);
    }
  }
}

}  // namespace kiln::detail
