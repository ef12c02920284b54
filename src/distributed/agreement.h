// Making sure that all ranks are in the same call, so that a mistake is an error on all of them and not a wait.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "kiln/distributed.h"

namespace kiln::detail {

struct CommunicatorAccess {
  static MPI_Comm handle(const Communicator& group) { return *group.handle_; }
};

inline MPI_Comm native_handle(const Communicator& group) { return CommunicatorAccess::handle(group); }

/// Throws `DeviceError` in a child of `fork`, which is no rank.
void check_is_rank(const char* operation);

/// Throws `DeviceError` unless `code` is MPI's success.
void check_mpi(const char* operation, int code);

/// What an operation takes.
enum class Expects : std::uint8_t {
  /// One tensor, which is untracked and readable.
  value,
  /// A list of those.
  values,
  /// A list of leaves. One that has a name may be frozen instead, on all ranks alike.
  leaves,
};

/// Compares the operation, a `setting` of it, and the tensors' shapes, dtypes, ties and `names`, of which there may be
/// none. It also throws on all ranks if a tensor of any has no value, or is not what the operation `expects`.
void check_agreement(const Communicator& group, const char* operation, std::int64_t setting,
                     std::span<const AnyTensor> tensors, Expects expects = Expects::value,
                     std::span<const std::string_view> names = {});

/// How a message refers to tensor `index` of a list with these `names`, or with none.
std::string label_of(std::size_t index, std::span<const std::string_view> names);

}  // namespace kiln::detail
