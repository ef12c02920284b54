// Turning an exception on one rank into one on all.
#pragma once

#include <exception>

#include "core/function_ref.h"
#include "kiln/distributed.h"

namespace kiln::detail {

/// Holds this rank's first exception back, so that the rank can go on with the messages that the others wait for.
class SharedFailure {
 public:
  /// Calls `work` and keeps what it throws. After a failure it does nothing.
  void attempt(FunctionRef<void()> work);

  /// Collective. A rank that has failed throws its own exception, and the others that of the first such rank.
  void throw_on_all_ranks(const Communicator& group, const char* operation) const;

 private:
  std::exception_ptr error_;
};

}  // namespace kiln::detail
