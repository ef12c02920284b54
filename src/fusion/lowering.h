// Turning pending expressions into one program.
#pragma once

#include <optional>

#include "backend/program.h"
#include "fusion/expression.h"

namespace kiln::detail {

/// A program for the elements of `source`, converted to `dtype`. It refers to blocks that this keeps alive.
///
/// A pending operand becomes part of the program, through any view of it that its own operands can follow, unless that
/// would compute its elements more than once. Those that do not are evaluated first.
class Lowering {
 public:
  Lowering(const Argument& source, DType dtype);

  const Program& program() const { return program_; }

 private:
  friend struct Expression;

  using Value = std::uint16_t;

  struct Known {
    const Block* block;
    Layout layout;
    Value value;
  };

  /// For the block of `root`, which can take over an operand's memory or end a matmul.
  explicit Lowering(const Expression& root);

  Value emit(const Instruction& instruction);
  Value convert(Value value, DType dtype);
  Value constant(const Argument& argument);
  Value load(const Array& array);
  /// `layout` has the program's shape. `sole` says that nothing but this evaluation can reach the argument.
  Value read(const Argument& argument, const Layout& layout, bool sole);
  std::optional<Value> fuse(const Survey::Entry& entry, const Layout& layout, bool sole);
  std::optional<Value> apply(const Expression& expression, const Layout& layout, bool sole);
  bool matches_result(const Block& block, const Layout& layout, DType dtype) const;

  Survey survey_;
  Program program_;
  PoolVector<Known> known_;
  int fused_ = 0;

  const Expression* root_ = nullptr;
  /// An input that dies with this evaluation, and whose memory can hold the result.
  Block* donor_ = nullptr;
  /// The matmul whose epilogue the program is, and the input that stands for its result.
  const Expression* product_ = nullptr;
  std::size_t product_input_ = 0;
};

}  // namespace kiln::detail
