// One operation that has been called but has not run. Its operands may be pending too, so expressions form a graph.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>

#include "backend/program.h"
#include "backend/reduction_dims.h"
#include "core/function_ref.h"
#include "core/storage/block.h"
#include "core/tensor/view.h"
#include "fusion/product.h"

namespace kiln::detail {

/// An operand as it was at the call. It is a view of a block, which no one can change while it is held here, or else a
/// scalar.
struct Argument {
  static Argument of(const View& view, Ref<Block> block, const Layout& layout) {
    return {std::move(block), layout, view.dtype, {}, view.quantization};
  }

  /// Evaluates the block, and returns the elements.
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

/// The size and cost of an expression together with its pending operands. These are upper bounds, since a shared
/// operand may count more than once.
struct Footprint {
  int nodes = 0;
  /// The cost of computing one element, counted in additions.
  int cost = 0;
  /// The bytes of the inputs that the expression keeps alive.
  std::int64_t kept_bytes = 0;
  /// The most that it could come to keep alive, if some of its pending operands are evaluated.
  std::int64_t max_kept_bytes = 0;
  /// The size of the largest index space among the pending reductions that have several rows, or zero.
  std::int64_t row_reduction_elements = 0;
  bool has_product = false;
  bool has_reduction = false;
};

struct Expression final : Work {
  Expression() : Work(true) {}

  Memory run() const override;

  std::span<const Argument> operands() const { return {arguments.data(), argument_count}; }

  /// A product, such as a matmul, has two arguments, which are ready. A reduction has one, which it sees as `dims`.
  /// Any other expression applies `op` to its arguments, which all have its shape.
  bool is_product = false;
  std::optional<ReduceOp> reduction;
  ReductionDims dims;
  Op op = Op::cast;
  /// `op` computes in this dtype. All arguments except the condition of `where` are converted to it.
  DType compute = DType::f32;
  DType dtype = DType::f32;
  Device device;
  Footprint footprint;
  Shape shape;
  std::size_t argument_count = 0;
  std::array<Argument, 3> arguments;
  /// For a product: which arguments may be kept packed, and the precision of a matmul.
  std::array<bool, 2> is_stable = {};
  Precision precision = Precision::full;
  /// Set for a product other than matmul.
  Ref<const ProductKernel> kernel;
};

/// Lists once each block that some arguments reach, directly or through pending expressions.
class ExpressionGraph {
 public:
  struct Entry {
    Block* block;
    /// Null if the block is ready. Holding it keeps the arguments alive, even if another thread runs it meanwhile.
    Ref<const Expression> expression;
    /// The number of arguments that refer to the block.
    int references;
    /// The layout of the first of those arguments.
    const Layout* layout;
    /// Another of them has a different layout.
    bool has_several_views = false;
  };

  ExpressionGraph() = default;
  /// It does not look into the blocks that `is_leaf` picks, and lists them as if they were ready.
  ExpressionGraph(std::span<const Argument> arguments, FunctionRef<bool(Block*)> is_leaf);
  explicit ExpressionGraph(std::span<const Argument> arguments)
      : ExpressionGraph(arguments, [](const Block* /*block*/) { return false; }) {}

  std::span<const Entry> entries() const { return entries_; }
  /// Returns null if `block` has not been reached.
  Entry* find(const Block* block);
  /// `block` must have been reached.
  Entry& operator[](const Block* block) { return *find(block); }

 private:
  void visit(std::span<const Argument> arguments, FunctionRef<bool(Block*)> is_leaf);

  PoolVector<Entry> entries_;
};

/// Returns null if the block is ready, is being computed, or waits for work of another kind.
inline Ref<const Expression> pending_expression(Block& block) {
  Ref<const Work> work = block.pending_work();
  if (!work || !work->is_expression) return nullptr;
  return Ref<const Expression>::adopt(static_cast<const Expression*>(work.leak()));
}

/// Computes `block` unless it is ready, with a bound on how deeply such calls nest.
void evaluate_operand(Block& block);

/// Sets `expression.footprint`. Returns whether that is within the limits for pending work.
[[nodiscard]] bool measure_footprint(Expression& expression);

}  // namespace kiln::detail
