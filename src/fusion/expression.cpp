// Walking and evaluating the graph of pending expressions, and measuring what an expression keeps pending.
#include "fusion/expression.h"

#include <algorithm>

#include "fusion/limits.h"

namespace kiln::detail {
namespace {

/// Costs above this change no decision, so their sums stop here.
constexpr int highest_cost = 1000;

/// Sums of bytes count a shared operand many times, so they stop here to avoid overflow.
constexpr std::int64_t more_than_any_memory = std::int64_t{1} << 56;

int own_cost(const Expression& expression) {
  if (expression.is_product) return highest_cost;
  const bool is_constant = expression.op == Op::cast && !expression.arguments[0].block;
  return is_constant ? 0 : static_cast<int>(info_of(expression.op).cost);
}

bool within_limits(const Footprint& footprint, std::int64_t elements) {
  const std::int64_t excess = footprint.kept_bytes - std::min(footprint.kept_bytes / 2, max_extra_kept_bytes);
  return footprint.nodes <= max_expression_nodes && excess / kept_bytes_per_element <= elements;
}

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

}  // namespace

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

ExpressionGraph::ExpressionGraph(std::span<const Argument> arguments, FunctionRef<bool(Block*)> is_leaf) {
  entries_.reserve(16);
  visit(arguments, is_leaf);
}

void ExpressionGraph::visit(std::span<const Argument> arguments, FunctionRef<bool(Block*)> is_leaf) {
  for (const Argument& argument : arguments) {
    Block* block = argument.block.get();
    if (block == nullptr) continue;
    if (Entry* known = find(block)) {
      ++known->references;
      if (known->expression && *known->layout != argument.layout) known->has_several_views = true;
      continue;
    }
    entries_.push_back(
        {block, block->ready() || is_leaf(block) ? nullptr : pending_expression(*block), 1, &argument.layout});
    if (const Expression* expression = entries_.back().expression.get()) visit(expression->operands(), is_leaf);
  }
}

ExpressionGraph::Entry* ExpressionGraph::find(const Block* block) {
  const auto found = std::ranges::find(entries_, block, &Entry::block);
  return found == entries_.end() ? nullptr : &*found;
}

bool measure_footprint(Expression& expression) {
  Footprint& footprint = expression.footprint;
  footprint = {.nodes = 1,
               .cost = own_cost(expression),
               .has_product = expression.is_product,
               .has_reduction = expression.reduction.has_value()};
  const std::int64_t own_elements =
      expression.reduction ? expression.arguments[0].layout.count() : count_of(expression.shape);
  if (expression.reduction && expression.dims.outer > 1) footprint.row_reduction_elements = own_elements;
  for (const Argument& argument : expression.operands()) {
    if (!argument.block) continue;
    if (const Ref<const Expression> operand = pending_expression(*argument.block)) {
      footprint.nodes += operand->footprint.nodes;
      // A reduction, and an operand that is broadcast, are computed once however often their reader is.
      const bool is_broadcast = argument.layout.count() > count_of(operand->shape);
      if (!operand->reduction && !is_broadcast)
        footprint.cost = std::min(footprint.cost + operand->footprint.cost, highest_cost);
      footprint.kept_bytes += operand->footprint.kept_bytes;
      footprint.max_kept_bytes +=
          std::clamp(argument.block->bytes(), operand->footprint.max_kept_bytes, more_than_any_memory);
      footprint.has_product = footprint.has_product || operand->footprint.has_product;
      footprint.has_reduction = footprint.has_reduction || operand->footprint.has_reduction;
      footprint.row_reduction_elements =
          std::max(footprint.row_reduction_elements, operand->footprint.row_reduction_elements);
    } else {
      footprint.kept_bytes += argument.block->bytes();
      footprint.max_kept_bytes += argument.block->bytes();
    }
    footprint.max_kept_bytes = std::min(footprint.max_kept_bytes, more_than_any_memory);
  }
  const std::int64_t elements = std::max(own_elements, footprint.row_reduction_elements);
  if (within_limits(footprint, elements)) return true;

  // The sums above count shared operands many times, and include some that have since been evaluated. Count exactly.
  footprint.nodes = 1;
  footprint.kept_bytes = 0;
  const ExpressionGraph graph(expression.operands());
  for (const ExpressionGraph::Entry& entry : graph.entries()) {
    if (entry.expression) {
      ++footprint.nodes;
    } else {
      footprint.kept_bytes += entry.block->bytes();
    }
  }
  return within_limits(footprint, elements);
}

}  // namespace kiln::detail
