// The second stage of fusion: lowering pending expressions to a pipeline of programs.
#pragma once

#include <optional>

#include "backend/pipeline.h"
#include "fusion/expression.h"

namespace kiln::detail {

/// The stages that compute one expression, or the elements of one view. The last stage does that, and the earlier ones
/// are the pending reductions of rows that it depends on, and what follows those and is broadcast back along the rows.
struct LoweredGraph {
  /// What one of the pipeline's buffers holds.
  struct Output {
    /// Null for the elements of a view.
    const Expression* expression = nullptr;
    /// Null for the result of the last stage, whose block the caller completes.
    Block* block = nullptr;
    /// Other work will read the block, so it is worth completing.
    bool has_other_readers = true;
    /// The stage that writes it, and its value there if it is a side output.
    std::size_t stage = 0;
    std::optional<ValueId> side_value = {};
    /// An input that dies with the expression, and whose memory can hold its elements.
    Block* donor = nullptr;
  };

  /// The buffers have no memory yet, and the programs have no side outputs.
  Pipeline pipeline;
  /// One for each buffer.
  PoolVector<Output> outputs;

  /// The product whose epilogue the last program is, and the input that stands for its result.
  const Expression* product = nullptr;
  std::size_t product_input = 0;

  /// These keep the expressions and their inputs alive.
  PoolVector<ExpressionGraph> graphs;
};

/// `root` is not a product. These functions evaluate the operands that they can make no part of the pipeline.
LoweredGraph lower(const Expression& root);

/// Lowers the elements of `source`, converted to `dtype`.
LoweredGraph lower(const Argument& source, DType dtype);
/// Lowers the two parts of a complex tensor to one program, whose first side output is the imaginary part.
LoweredGraph lower(std::span<const Argument, 2> parts, DType dtype);

}  // namespace kiln::detail
