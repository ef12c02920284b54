// Removing common subexpressions and dead code from vector code.
#include "backend/cpu/jit/vector_code.h"

#include "backend/program.h"

namespace kiln::detail::cpu::jit {

NodeId CodeBuilder::add(const Node& node) {
  std::uint64_t hash = combine_hash(static_cast<std::uint64_t>(node.op), node.immediate);
  for (const NodeId operand : node.operands) hash = combine_hash(hash, static_cast<std::uint32_t>(operand));
  NodeId& first = buckets_[hash >> 56];
  for (NodeId entry = first; entry != 0; entry = next_in_bucket_[entry - 1]) {
    if (nodes_[entry - 1] == node) return entry - 1;
  }
  nodes_.push_back(node);
  next_in_bucket_.push_back(first);
  first = static_cast<NodeId>(nodes_.size());
  return first - 1;
}

NodeId CodeBuilder::constant(Lane lane, std::uint64_t bits) {
  return is_wide(lane) ? with_immediate(VectorOp::constant, Lane::i64, no_node, bits)
                       : with_immediate(VectorOp::constant, Lane::i32, no_node, static_cast<std::uint32_t>(bits));
}

VectorCode CodeBuilder::finish() const {
  std::vector<bool> is_needed(nodes_.size());
  for (std::size_t i = nodes_.size(); i-- > 0;) {
    if (is_effect(nodes_[i].op)) is_needed[i] = true;
    for (const NodeId operand : nodes_[i].operands) {
      if (is_needed[i] && operand != no_node) is_needed[operand] = true;
    }
  }
  VectorCode code;
  code.reserve(nodes_.size());
  std::vector<NodeId> new_ids(nodes_.size());
  for (std::size_t i = 0; i < nodes_.size(); ++i) {
    if (!is_needed[i]) continue;
    new_ids[i] = static_cast<NodeId>(code.size());
    for (NodeId& operand : code.emplace_back(nodes_[i]).operands) {
      if (operand != no_node) operand = new_ids[operand];
    }
  }
  return code;
}

}  // namespace kiln::detail::cpu::jit
