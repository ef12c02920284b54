// Unrolls and interleaves vector code, and splits its 64-bit values in two.
#include "backend/cpu/jit/unroll.h"

#include <algorithm>
#include <array>
#include <vector>

namespace kiln::detail::cpu::jit {
namespace {

class Unroller {
 public:
  Unroller(const VectorCode& body, const Unrolling& unrolling)
      : body_(body), unrolling_(unrolling), copies_(body.size()), uniform_(body.size()) {}

  VectorCode run() && {
    code_.reserve(body_.size() * unrolling_.vectors * 2);
    for (std::size_t i = 0; i < body_.size(); ++i) {
      if (is_invariant(body_[i].op)) copies_[i].fill(append(body_[i]));
    }
    for (int first = 0; first < unrolling_.vectors; first += unrolling_.interleaved) {
      for (std::size_t i = 0; i < body_.size(); ++i) {
        if (is_invariant(body_[i].op)) continue;
        if (is_uniform(i)) {
          if (first == 0) copy(i, 0);
          copies_[i].fill(NodeId{copies_[i][0]});
          continue;
        }
        const int parts = is_wide(body_[i].lane) ? 2 : 1;
        for (int part = first * parts; part < (first + unrolling_.interleaved) * parts; ++part) copy(i, part);
      }
    }
    return std::move(code_);
  }

 private:
  NodeId append(const Node& node) {
    code_.push_back(node);
    return static_cast<NodeId>(code_.size() - 1);
  }

  /// Whether a node is computed from invariants alone, so that one copy serves the whole pass.
  bool is_uniform(std::size_t index) {
    const Node& node = body_[index];
    const auto is_the_same = [&](NodeId id) { return id == no_node || is_invariant(body_[id].op) || uniform_[id]; };
    return uniform_[index] =
               node.op != VectorOp::load && !is_effect(node.op) && std::ranges::all_of(node.operands, is_the_same);
  }

  void copy(std::size_t index, int part) {
    Node node = body_[index];
    node.part = static_cast<std::uint8_t>(part);
    if (narrows(node.op)) {
      const auto& source = copies_[node.operands[0]];
      node.operands = {source[2 * part], source[2 * part + 1], no_node, no_node};
    } else {
      for (NodeId& operand : node.operands) {
        if (operand != no_node) operand = copies_[operand][widens(node.op) ? part / 2 : part];
      }
    }
    // Only the main loop streams, since only there the address is known to be aligned.
    if (node.op == VectorOp::stream && unrolling_.vectors == 1) node.op = VectorOp::store;
    if (node.op == VectorOp::accumulate) return accumulate(node);
    copies_[index][part] = append(node);
  }

  /// Four vectors are added in pairs before they join the sums, as in `SumKernels::partial_sums`.
  void accumulate(Node node) {
    const int parts = is_wide(node.lane) ? 2 : 1;
    const int vector = node.part / parts;
    const int half = node.part % parts;
    const auto sum = [&](NodeId a, NodeId b) { return append({VectorOp::add, node.lane, {a, b, no_node, no_node}}); };
    NodeId& term = node.operands[0];
    if (unrolling_.is_tail) term = append({VectorOp::zero_tail, node.lane, node.operands, 0, {}, node.part});
    if (vector % 2 == 1) term = sum(terms_[vector - 1][half], term);
    if (vector == 3) term = sum(terms_[1][half], term);
    terms_[vector][half] = term;
    if (vector + 1 == unrolling_.vectors) append(node);
  }

  const VectorCode& body_;
  const Unrolling& unrolling_;
  VectorCode code_;
  /// For each node of the body, its copies by their part.
  std::vector<std::array<NodeId, 2 * max_unrolled>> copies_;
  std::vector<bool> uniform_;
  std::array<std::array<NodeId, 2>, 4> terms_ = {};
};

}  // namespace

VectorCode unroll(const VectorCode& body, const Unrolling& unrolling) { return Unroller(body, unrolling).run(); }

}  // namespace kiln::detail::cpu::jit
