// One operation that has been called but has not run. Its operands may be pending too, so expressions form a graph.
#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "backend/program.h"
#include "core/storage/block.h"
#include "core/tensor/view.h"
#include "fusion/product.h"

namespace kiln::detail {

/// An operand as it was at the call: a block that no one can change while it is held here, or else a constant.
struct Argument {
  static Argument of(const View& view, Ref<Block> block, const Layout& layout) {
    return {std::move(block), layout, view.dtype, {}, view.quantization};
  }

  /// Evaluates the block.
  Array array() const { return {block->data(), layout, dtype, quantization.get()}; }

  Ref<Block> block;
  Layout layout;
  DType dtype = DType::f32;
  Bits constant = {};
  /// Only a product reads a quantized argument.
  Ref<const QuantizationParameters> quantization = {};
};

/// Whether `layout` visits each element of `block` once, in order.
inline bool covers_in_order(const Block& block, const Layout& layout, DType dtype) {
  return layout.is_contiguous() && block.bytes() == layout.count() * element_size(dtype);
}

/// What it takes to leave an expression pending. These are upper bounds: a shared part may count more than once.
struct Weight {
  int nodes = 0;
  /// Of computing one element, in additions.
  int cost = 0;
  std::int64_t kept_bytes = 0;
  /// What it could come to keep, if any of its pending operands are evaluated.
  std::int64_t most_kept_bytes = 0;
  bool has_product = false;
};

struct Expression final : Work {
  Memory run() const override;

  std::span<const Argument> operands() const { return {arguments.data(), argument_count}; }

  /// Whether it is a product of its two arguments, which are ready. If not, it applies `op` to its arguments, which all
  /// have its shape.
  bool is_product = false;
  Op op = Op::cast;
  /// The arguments, but for the condition of `where`, are converted to this, and the result from it to `dtype`.
  DType compute = DType::f32;
  DType dtype = DType::f32;
  Device device;
  Weight weight;
  Shape shape;
  std::size_t argument_count = 0;
  std::array<Argument, 3> arguments;
  /// For a product that is not matmul.
  Ref<const ProductKernel> kernel;
};

/// The blocks that some arguments reach through pending work, each once.
class ExpressionGraph {
 public:
  struct Entry {
    Block* block;
    /// Null if the block is ready. Holding it keeps the arguments alive, even if another thread runs it meanwhile.
    Ref<const Expression> expression;
    /// The arguments that refer to the block.
    int references;
    /// That of the first of them, and whether another differs.
    const Layout* layout;
    bool has_several_views = false;
  };

  explicit ExpressionGraph(std::span<const Argument> arguments);

  std::span<const Entry> entries() const { return entries_; }
  /// `block` must have been reached.
  Entry& operator[](const Block* block);

 private:
  void visit(std::span<const Argument> arguments);

  PoolVector<Entry> entries_;
};

/// Null if the block is ready, or being computed.
inline Ref<const Expression> pending_expression(Block& block) {
  return Ref<const Expression>::adopt(static_cast<const Expression*>(block.pending_work().leak()));
}

/// Sets `expression.weight`, and says whether it is within the limits for pending work.
bool weigh(Expression& expression);

}  // namespace kiln::detail
