// Walking the graph of pending expressions, and measuring what an expression keeps pending.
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

}  // namespace

ExpressionGraph::ExpressionGraph(std::span<const Argument> arguments) {
  entries_.reserve(16);
  visit(arguments);
}

void ExpressionGraph::visit(std::span<const Argument> arguments) {
  for (const Argument& argument : arguments) {
    Block* block = argument.block.get();
    if (block == nullptr) continue;
    const auto known =
        std::find_if(entries_.begin(), entries_.end(), [&](const Entry& entry) { return entry.block == block; });
    if (known != entries_.end()) {
      ++known->references;
      if (known->expression && *known->layout != argument.layout) known->has_several_views = true;
      continue;
    }
    entries_.push_back({block, pending_expression(*block), 1, &argument.layout});
    if (const Expression* expression = entries_.back().expression.get()) visit(expression->operands());
  }
}

ExpressionGraph::Entry& ExpressionGraph::operator[](const Block* block) {
  return *std::find_if(entries_.begin(), entries_.end(), [&](const Entry& entry) { return entry.block == block; });
}

bool measure_footprint(Expression& expression) {
  Footprint& footprint = expression.footprint;
  footprint = {.nodes = 1, .cost = own_cost(expression), .has_product = expression.is_product};
  for (const Argument& argument : expression.operands()) {
    if (!argument.block) continue;
    if (const Ref<const Expression> operand = pending_expression(*argument.block)) {
      footprint.nodes += operand->footprint.nodes;
      footprint.cost = std::min(footprint.cost + operand->footprint.cost, highest_cost);
      footprint.kept_bytes += operand->footprint.kept_bytes;
      footprint.max_kept_bytes +=
          std::clamp(argument.block->bytes(), operand->footprint.max_kept_bytes, more_than_any_memory);
      footprint.has_product = footprint.has_product || operand->footprint.has_product;
    } else {
      footprint.kept_bytes += argument.block->bytes();
      footprint.max_kept_bytes += argument.block->bytes();
    }
    footprint.max_kept_bytes = std::min(footprint.max_kept_bytes, more_than_any_memory);
  }
  const std::int64_t elements = count_of(expression.shape);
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
