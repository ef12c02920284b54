#include "fusion/expression.h"

#include <algorithm>

#include "fusion/limits.h"

namespace kiln::detail {
namespace {

/// Above it, costs make no difference, and so stop growing.
constexpr int highest_cost = 1000;

/// Sums of bytes count shared parts again and again, and stop growing here.
constexpr std::int64_t more_than_any_memory = std::int64_t{1} << 56;

int own_cost(const Expression& expression) {
  if (expression.is_product) return highest_cost;
  const bool is_constant = expression.op == Op::cast && !expression.arguments[0].block;
  return is_constant ? 0 : static_cast<int>(info_of(expression.op).cost);
}

bool within_limits(const Weight& weight, std::int64_t elements) {
  const std::int64_t excess = weight.kept_bytes - std::min(weight.kept_bytes / 2, max_extra_kept_bytes);
  return weight.nodes <= max_expression_nodes && excess / kept_bytes_per_element <= elements;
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

bool weigh(Expression& expression) {
  Weight& weight = expression.weight;
  weight = {.nodes = 1, .cost = own_cost(expression), .has_product = expression.is_product};
  for (const Argument& argument : expression.operands()) {
    if (!argument.block) continue;
    if (const Ref<const Expression> operand = pending_expression(*argument.block)) {
      weight.nodes += operand->weight.nodes;
      weight.cost = std::min(weight.cost + operand->weight.cost, highest_cost);
      weight.kept_bytes += operand->weight.kept_bytes;
      weight.most_kept_bytes +=
          std::clamp(argument.block->bytes(), operand->weight.most_kept_bytes, more_than_any_memory);
      weight.has_product = weight.has_product || operand->weight.has_product;
    } else {
      weight.kept_bytes += argument.block->bytes();
      weight.most_kept_bytes += argument.block->bytes();
    }
    weight.most_kept_bytes = std::min(weight.most_kept_bytes, more_than_any_memory);
  }
  const std::int64_t elements = count_of(expression.shape);
  if (within_limits(weight, elements)) return true;

  // The quick sums count shared parts again and again, and parts that have since been evaluated.
  weight.nodes = 1;
  weight.kept_bytes = 0;
  const ExpressionGraph graph(expression.operands());
  for (const ExpressionGraph::Entry& entry : graph.entries()) {
    if (entry.expression) {
      ++weight.nodes;
    } else {
      weight.kept_bytes += entry.block->bytes();
    }
  }
  return within_limits(weight, elements);
}

}  // namespace kiln::detail
