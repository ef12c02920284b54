// Several programs and reductions, of which the later read the results of the earlier, as in a norm written by hand.
//
// Every stage divides into the same number of *rows*: equal and consecutive parts of its index space and of its
// outputs. A row of a stage reads only the same row of earlier results. So a back end may take a few rows through all
// the stages while they are in cache, and never hold a whole intermediate. Otherwise the stages run one by one.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "backend/program.h"
#include "backend/reduction_dims.h"

namespace kiln::detail {

/// Says that an input or a side output of a program is in one of the pipeline's buffers, whatever its own address is.
struct BufferLink {
  /// The inputs are numbered first, and then the side outputs.
  std::size_t operand;
  std::size_t buffer;
};

/// One call of `Backend::run` with a row-major result, or of `Backend::reduce`.
struct Stage {
  BoundProgram program;
  std::optional<ReduceOp> reduction = {};
  ReductionDims dims = {};
  PoolVector<BufferLink> links = {};
  /// The buffer that receives the result.
  std::size_t result = 0;
};

struct Pipeline {
  /// The elements that one stage writes.
  struct Buffer {
    std::int64_t bytes = 0;
    /// Null if only later stages read them, so that the back end need keep only the rows that it is working on.
    std::byte* memory = nullptr;
  };

  PoolVector<Stage> stages;
  PoolVector<Buffer> buffers;
  std::int64_t rows = 1;
};

/// The most rows that `pipeline` can have, which is 1 if a stage needs all of an earlier result.
std::int64_t common_rows(const Pipeline& pipeline);

}  // namespace kiln::detail
