// Turning pending expressions into one program.
#pragma once

#include <optional>

#include "backend/program.h"
#include "core/function_ref.h"
#include "fusion/expression.h"

namespace kiln::detail {

/// A pending operand becomes part of the program, through any view of it that its own operands can follow. If other
/// readers need it too, the program writes it out along the way. Where neither is possible without computing its
/// elements more than once, it is evaluated first.
class Lowering {
 public:
  /// For the elements of `source`, which must outlive this, converted to `dtype`.
  Lowering(const Argument& source, DType dtype);

  /// Calls `kernel`, which must compute each element of the program once.
  void launch(FunctionRef<void(const BoundProgram&)> kernel) { launch(kernel, false); }

  /// The elements of `root`, which can take over an operand's memory or end a matmul.
  static Memory evaluate(const Expression& root);

 private:
  struct Known {
    const Block* block;
    Layout layout;
    ValueId value;
  };

  /// An expression whose elements go to memory.
  struct Output {
    const Expression* expression;
    /// Null for the root, whose block the caller completes.
    Block* block = nullptr;
    ValueId value = 0;
    /// An input that dies with the expression, and whose memory can hold its elements.
    Block* donor = nullptr;
    Memory memory = {};
  };

  /// The index of the output through which alone an argument can be reached.
  using Owner = std::optional<std::size_t>;

  explicit Lowering(const Expression& root);

  ValueId convert(ValueId value, DType dtype);
  ValueId load(std::byte* memory, const Layout& layout, DType dtype);
  void remember(const Block* block, const Layout& layout, ValueId value);
  /// `layout` has the program's shape.
  ValueId read(const Argument& argument, const Layout& layout, Owner owner);
  std::optional<ValueId> fuse(const ExpressionGraph::Entry& entry, const Layout& layout, Owner owner);
  std::optional<ValueId> fuse_and_write(const ExpressionGraph::Entry& entry, const Layout& layout);
  std::optional<ValueId> apply(const Expression& expression, const Layout& layout, Owner owner);

  /// `in_place` allows outputs to overwrite their donors, which is safe only if `kernel` cannot fail halfway.
  void launch(FunctionRef<void(const BoundProgram&)> kernel, bool in_place);
  std::byte* find_memory(Output& output, bool in_place);

  ExpressionGraph graph_;
  BoundProgram program_;
  PoolVector<Known> known_;
  PoolVector<Output> outputs_;
  int fused_ = 0;

  const Expression* root_ = nullptr;
  /// The matmul whose epilogue the program is, and the input that stands for its result.
  const Expression* product_ = nullptr;
  std::size_t product_input_ = 0;
};

}  // namespace kiln::detail
