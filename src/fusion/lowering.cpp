// The rules that decide which pending operands are fused into a program.
#include "fusion/lowering.h"

#include <algorithm>

#include "fusion/limits.h"

namespace kiln::detail {
namespace {

/// The most operations in one program. `max_expression_nodes` does not bound that, since an expression that is read
/// through several views is fused once for each.
constexpr int max_fused = 2 * max_expression_nodes;
static_assert(2 * max_fused + 3 <= max_program_leaves, "each operation adds at most two leaves");

/// An operand that is not fused is evaluated in the middle of lowering its reader, which takes stack.
constexpr int max_nested_evaluations = 12;
constinit thread_local int nested_evaluations = 0;

/// Evaluates each operation on its own, the earliest first, so that no evaluation is inside another.
void evaluate_in_order(Block& block) {
  if (const Ref<const Expression> expression = pending_expression(block)) {
    for (const Argument& argument : expression->operands()) {
      if (argument.block) evaluate_in_order(*argument.block);
    }
  }
  block.data();
}

void evaluate_operand(Block& block) {
  if (block.ready()) return;
  if (nested_evaluations == max_nested_evaluations) return evaluate_in_order(block);
  ++nested_evaluations;
  try {
    block.data();
  } catch (...) {
    --nested_evaluations;
    throw;
  }
  --nested_evaluations;
}

// `read`, `fuse` and `apply` call each other once for each operation. Functions that hold a layout on the stack are not
// inlined, so that those three have small frames.

/// Finds the layouts through which the arguments of `expression` are read when it is read through `layout`.
[[gnu::noinline]] bool compose_with_operands(const Expression& expression, const Layout& layout,
                                             PoolVector<Layout>& viewed) {
  for (const Argument& argument : expression.operands()) {
    const std::optional<Layout> through = argument.block ? composed(layout, argument.layout) : layout;
    if (!through) return false;
    viewed.push_back(*through);
  }
  return true;
}

}  // namespace

Lowering::Lowering(const Argument& source, DType dtype) : graph_({&source, 1}), program_(source.layout.shape) {
  convert(read(source, source.layout, std::nullopt), dtype);
}

Lowering::Lowering(const Expression& root) : graph_(root.operands()), program_(root.shape), root_(&root) {
  lowered_.reserve(8);
  outputs_.push_back({&root});
  apply(root, row_major(root.shape), root.unique() ? Owner(0) : std::nullopt);
}

ValueId Lowering::convert(ValueId value, DType dtype) {
  const DType from = program_.code[value].dtype;
  if (from == dtype) return value;
  if (is_half(from) ? dtype != DType::f32 : is_half(dtype) && from != DType::f32) value = convert(value, DType::f32);
  return program_.emit({Op::cast, dtype, {value}});
}

[[gnu::noinline]] ValueId Lowering::load(std::byte* memory, const Layout& layout, DType dtype) {
  return program_.load({memory, layout, dtype}, dtype);
}

[[gnu::noinline]] void Lowering::remember(const Block* block, const Layout& layout, ValueId value) {
  lowered_.emplace_back(block, layout, value);
}

ValueId Lowering::read(const Argument& argument, const Layout& layout, Owner owner) {
  Block* block = argument.block.get();
  // Equal scalars are not merged, since the program would then depend on their values.
  if (block == nullptr) return program_.constant(argument.constant, argument.dtype);
  ExpressionGraph::Entry& entry = graph_[block];
  bool is_in_program = false;
  for (const LoweredView& lowered : lowered_) {
    if (lowered.block != block) continue;
    if (lowered.layout == layout) return lowered.value;
    is_in_program = entry.has_several_views = true;
  }
  if (!block->unique()) owner.reset();
  std::optional<ValueId> value = fuse(entry, layout, owner);
  if (!value) {
    if (!is_in_program) entry.expression = nullptr;  // so that it can take over its own inputs' memory
    evaluate_operand(*block);
    value = load(block->data(), layout, argument.dtype);
    if (owner && block->owns_memory() && argument.dtype == outputs_[*owner].expression->dtype &&
        covers_in_order(*block, layout, argument.dtype)) {
      outputs_[*owner].donor = block;
    }
  }
  remember(block, layout, *value);
  return *value;
}

std::optional<ValueId> Lowering::fuse(const ExpressionGraph::Entry& entry, const Layout& layout, Owner owner) {
  if (!entry.expression || entry.block->ready() || fused_ == max_fused) return std::nullopt;
  const Expression& expression = *entry.expression;
  const int cost = expression.footprint.cost;
  const bool repeats = layout.count() > std::min(layout.distinct_count(), count_of(expression.shape));
  if ((cost > 0 && repeats) || (cost >= expensive_cost && entry.has_several_views)) return std::nullopt;
  const std::int64_t other_uses = owner ? 0 : entry.block->uses() - entry.references;
  if (cost > 0 && other_uses > (cost >= expensive_cost ? 0 : max_recomputations))
    return fuse_as_side_output(entry, layout);
  if (!expression.is_product) return apply(expression, layout, owner);

  if (root_ == nullptr || product_ != nullptr || expression.dtype != root_->dtype ||
      !covers_in_order(*entry.block, layout, expression.dtype)) {
    return std::nullopt;
  }
  product_ = &expression;
  product_input_ = program_.inputs.size();
  return load(nullptr, layout, expression.dtype);
}

std::optional<ValueId> Lowering::fuse_as_side_output(const ExpressionGraph::Entry& entry, const Layout& layout) {
  const Expression& expression = *entry.expression;
  const bool has_no_instruction = expression.op == Op::cast && expression.arguments[0].dtype == expression.dtype;
  if (expression.is_product || has_no_instruction || !covers_in_order(*entry.block, layout, expression.dtype)) {
    return std::nullopt;
  }
  const std::size_t index = outputs_.size();
  outputs_.push_back({&expression, entry.block});
  const std::optional<ValueId> value = apply(expression, layout, index);
  if (value) {
    outputs_[index].value = *value;
  } else {
    outputs_.pop_back();
  }
  return value;
}

std::optional<ValueId> Lowering::apply(const Expression& expression, const Layout& layout, Owner owner) {
  const std::span<const Argument> arguments = expression.operands();
  const bool has_own_layout = layout.shape == expression.shape && layout.is_contiguous();
  PoolVector<Layout> viewed;
  if (!has_own_layout && !compose_with_operands(expression, layout, viewed)) return std::nullopt;
  ++fused_;

  Instruction instruction{expression.op, is_comparison(expression.op) ? DType::boolean : expression.compute};
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const ValueId operand = read(arguments[i], has_own_layout ? arguments[i].layout : viewed[i], owner);
    instruction.operands[i] = expression.op == Op::where && i == 0 ? operand : convert(operand, expression.compute);
  }
  return convert(expression.op == Op::cast ? instruction.operands[0] : program_.emit(instruction), expression.dtype);
}

}  // namespace kiln::detail
