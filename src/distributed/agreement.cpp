// Compares the arguments of a collective operation across the ranks.
#include "distributed/agreement.h"

#include <algorithm>
#include <functional>

#include "autodiff/graph.h"
#include "core/fail.h"
#include "core/memory/pool_containers.h"
#include "ops/tensor/export.h"

namespace kiln::detail {
namespace {

struct Call {
  char operation[24];
  std::int64_t setting;
  std::int64_t tensors;
};

enum class Fitness : std::int64_t { fit, frozen, no_value, tracked, no_leaf, bad_index };

struct Description {
  Fitness fitness;
  std::int64_t dtype;
  std::int64_t rank;
  std::int64_t sizes[max_rank];
  std::uint64_t name_hash;
  /// The index of the list's first entry that is the same leaf.
  std::uint64_t first_use;

  Shape shape() const { return std::span(sizes, static_cast<std::size_t>(rank)); }
};

/// False if a read of `x` would throw `IndexError`.
bool is_readable(const AnyTensor& x) try {
  check_readable(x);
  return true;
} catch (const IndexError&) {
  return false;
}

Fitness fitness_of(const AnyTensor& x, Expects expects, bool has_name) {
  if (expects != Expects::leaves) {
    if (is_tracked(x)) return Fitness::tracked;
    return is_readable(x) ? Fitness::fit : Fitness::bad_index;
  }
  if (node_of(x) == nullptr) return has_name ? Fitness::frozen : Fitness::no_leaf;
  return node_of(x)->is_leaf() ? Fitness::fit : Fitness::no_leaf;
}

PoolVector<Description> describe(std::span<const AnyTensor> tensors, Expects expects,
                                 std::span<const std::string_view> names) {
  PoolVector<Description> descriptions(tensors.size(), {Fitness::no_value, 0, 0, {}, 0, 0});
  PoolMap<const Node*, std::size_t> first_uses;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const AnyTensor& x = tensors[i];
    if (!x.has_value()) continue;
    Description& description = descriptions[i];
    description.fitness = fitness_of(x, expects, !names.empty());
    description.dtype = static_cast<std::int64_t>(expects == Expects::values ? x.dtype() : plain_dtype(x.dtype()));
    description.rank = x.rank();
    std::ranges::copy(x.shape(), description.sizes);
    if (!names.empty()) description.name_hash = std::hash<std::string_view>()(names[i]);
    if (expects == Expects::leaves) description.first_use = first_uses.try_emplace(node_of(x), i).first->second;
  }
  return descriptions;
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

TensorArguments::TensorArguments(const NamedTensors& list) {
  for (const auto& [name, tensor] : list) {
    names.push_back(name);
    tensors.push_back(tensor);
  }
}

std::string label_of(std::size_t index, std::span<const std::string_view> names) {
  return names.empty() ? fmt::format("tensor {}", index) : fmt::format(R"("{}")", names[index]);
}

void check_agreement(const Communicator& group, const char* operation, std::int64_t setting,
                     std::span<const AnyTensor> tensors, Expects expects, std::span<const std::string_view> names) {
  check_is_rank(operation);
  check_calls(group, operation, setting, std::ssize(tensors));
  const PoolVector<Description> own = describe(tensors, expects, names);
  const PoolVector<Description> all = from_all(group, operation, own);
  for (std::size_t i = 0; i < all.size(); ++i) {
    const Description& first = all[i % own.size()];
    const Description& other = all[i];
    const std::size_t rank = i / own.size();
    const auto which = [&] { return expects == Expects::value ? "the tensor" : label_of(i % own.size(), names); };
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
    if (other.name_hash != first.name_hash) {
      fail<ValueError>("{}: ranks 0 and {} differ in the name of entry {} of the list, which here is {}", operation,
                       rank, i % own.size(), which());
    }
    if (other.fitness != first.fitness) {
      fail<GradientError>("{}: {} is frozen on only one of ranks 0 and {}", operation, which(), rank);
    }
    if (other.first_use != first.first_use) {
      fail<ValueError>("{}: ranks 0 and {} differ in what {} is tied to", operation, rank, which());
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
