// The second stage of fusion: lowering pending expressions to one program.
#pragma once

#include <optional>

#include "backend/program.h"
#include "core/function_ref.h"
#include "fusion/expression.h"

namespace kiln::detail {

/// Builds and launches one program. A pending operand is fused into it, provided that the view through which it is read
/// composes with the layouts of its own operands. If other readers need that operand too, it becomes a side output. An
/// operand is evaluated first instead if fusing it would compute its elements more than once.
class Lowering {
 public:
  /// Lowers the elements of `source`, converted to `dtype`. `source` must outlive the lowering.
  Lowering(const Argument& source, DType dtype);

  /// Calls `kernel`, which must compute each element of the program once.
  void launch(FunctionRef<void(const BoundProgram&)> kernel) { launch(kernel, false); }

  /// Computes the elements of `root`. They may take over an operand's memory, or be computed as a product's epilogue.
  static Memory evaluate(const Expression& root);

 private:
  /// A view of a block that already has a value in the program.
  struct LoweredView {
    const Block* block;
    Layout layout;
    ValueId value;
  };

  /// An expression whose elements are written to memory: the root, or a side output.
  struct Output {
    const Expression* expression;
    /// Null for the root, whose block the caller completes.
    Block* block = nullptr;
    ValueId value = 0;
    /// An input that dies with the expression, and whose memory can hold its elements.
    Block* donor = nullptr;
    Memory memory = {};
  };

  /// The index of the output that owns an argument, if nothing else can reach that argument.
  using Owner = std::optional<std::size_t>;

  explicit Lowering(const Expression& root);

  ValueId convert(ValueId value, DType dtype);
  ValueId load(std::byte* memory, const Layout& layout, DType dtype);
  void remember(const Block* block, const Layout& layout, ValueId value);
  /// Returns the value of `argument` as viewed through `layout`, which has the program's shape.
  ValueId read(const Argument& argument, const Layout& layout, Owner owner);
  /// These three return nothing if the expression cannot be fused.
  std::optional<ValueId> fuse(const ExpressionGraph::Entry& entry, const Layout& layout, Owner owner);
  std::optional<ValueId> fuse_as_side_output(const ExpressionGraph::Entry& entry, const Layout& layout);
  std::optional<ValueId> apply(const Expression& expression, const Layout& layout, Owner owner);

  /// `in_place` allows outputs to overwrite their donors, which is safe only if `kernel` cannot fail halfway.
  void launch(FunctionRef<void(const BoundProgram&)> kernel, bool in_place);
  std::byte* find_memory(Output& output, bool in_place);

  ExpressionGraph graph_;
  BoundProgram program_;
  PoolVector<LoweredView> lowered_;
  PoolVector<Output> outputs_;
  int fused_ = 0;

  const Expression* root_ = nullptr;
  /// The product whose epilogue the program is, and the input that stands for its result.
  const Expression* product_ = nullptr;
  std::size_t product_input_ = 0;
};

}  // namespace kiln::detail
