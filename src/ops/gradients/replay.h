// Runs the function of a checkpoint twice, and checks that the second run does the same as the first.
#pragma once

#include <cstdint>

#include "core/context.h"
#include "core/function_ref.h"
#include "kiln/any_tensor.h"
#include "kiln/generator.h"

namespace kiln::detail {

/// The modes of a run, and what it read and drew, in order.
struct RunLog {
  struct Draw {
    Generator::State state;
    std::uint64_t blocks;
  };

  /// The modes under which the run began. The observer is left out, since each run has its own.
  Context context;
  /// Snapshots of the views that the run read and had not made.
  TensorList views;
  /// For each read, the index of its view in `views`.
  PoolVector<std::size_t> reads;
  PoolVector<Draw> draws;
};

/// Calls `run`, and logs what its operations on this thread read and draw.
RunLog log_run(FunctionRef<void()> run);

/// Calls `run` under the logged modes and with the logged random numbers, so no generator advances. Throws
/// `GradientError` as soon as it departs from the log.
void replay_run(const RunLog& log, FunctionRef<void()> run);

/// Throws the error for a second run that differs from the first as `how` says.
[[noreturn]] void throw_other_run(const char* how);

}  // namespace kiln::detail
