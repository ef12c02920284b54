// Evaluating the pending results that keep too much memory alive.
#include "fusion/retention.h"

#include <algorithm>
#include <utility>

#include "core/storage/block.h"
#include "fusion/limits.h"

namespace kiln::detail {
namespace {

/// The bytes that `result` keeps alive beyond its allowance, in inputs that no tensor refers to any more.
std::int64_t excess_of(Block& result) {
  const Ref<const Expression> expression = pending_expression(result);
  if (!expression) return 0;
  std::int64_t retained = 0;
  const ExpressionGraph graph(expression->operands());
  for (const ExpressionGraph::Entry& entry : graph.entries()) {
    if (!entry.expression && entry.block->storages() == 0) retained += entry.block->bytes();
  }
  return retained - retention_factor * result.bytes();
}

void evaluate_wasteful_results(Device device) {
  PoolVector<Ref<Block>> results = WatchList::due_after(bytes_between_reviews);
  std::int64_t total = 0;
  std::erase_if(results, [&](const Ref<Block>& result) {
    // A result that is an operand of other pending work is still on its way into a larger expression.
    if (result->references() > result->storages() + 1) return true;
    // A device that this call does not use may not even be usable, as in a child of `fork`.
    if (result->device() != Device::cpu() && result->device() != device) return true;
    const std::int64_t excess = excess_of(*result);
    if (excess > 0) total += excess;
    return excess <= 0;
  });
  if (total <= tolerated_excess_bytes) return;
  // The oldest comes first, since a later result may be computed from the same steps and more.
  std::ranges::reverse(results);
  for (const Ref<Block>& result : results) result->data();
}

}  // namespace

void bound_retained_memory(Block& result, const Expression& expression) {
  evaluate_wasteful_results(expression.device);
  if (expression.footprint.max_kept_bytes > retention_factor * result.bytes()) WatchList::add(result);
}

}  // namespace kiln::detail
