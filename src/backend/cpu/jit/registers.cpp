// A register allocator for straight-line code. When it runs out, it evicts the value that is needed last.
#include "backend/cpu/jit/registers.h"
#include "core/dtype/dtype.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <utility>

namespace kiln::detail::cpu::jit {
namespace {

constexpr NodeId never = std::numeric_limits<NodeId>::max();

bool is_plain_load(const Node& node) { return node.op == VectorOp::load && element_size(node.stored) >= 4; }

/// Whether the first two operands can be exchanged. Only the payload of a NaN could tell.
bool commutes(VectorOp op) {
  using enum VectorOp;
  return op == add || op == multiply || op == equal || op == not_equal || op == bit_and || op == bit_or ||
         op == bit_xor || op == multiply_low_words || is_fused(op);
}

class RegisterAllocator {
 public:
  RegisterAllocator(AllocatedCode& result, int free_registers, std::span<const NodeId> resident)
      : result_(result),
        code_(result.nodes),
        values_(code_.size()),
        uses_after_(code_.size()),
        limit_(free_registers),
        free_((std::uint32_t{1} << free_registers) - 1) {
    for (std::size_t i = code_.size(); i-- > 0;) {
      const auto& operands = code_[i].operands;
      for (std::size_t k = 0; k < 4 && operands[k] != no_node; ++k) uses_after_[i][k] = values_[operands[k]].next_use;
      for (std::size_t k = 0; k < 4 && operands[k] != no_node; ++k)
        values_[operands[k]].next_use = static_cast<NodeId>(i);
    }
    for (std::size_t i = 0; i < resident.size(); ++i) values_[resident[i]].reg = free_registers + static_cast<int>(i);
  }

  void run() {
    result_.operations.reserve(code_.size() + code_.size() / 4);
    for (now_ = 0; now_ < std::ssize(code_); ++now_) {
      if (is_invariant(code_[now_].op)) {
        values_[now_].home = {Location::Kind::invariant, now_};
      } else if (is_plain_load(code_[now_]) && !result_.is_tail) {
        values_[now_].home = {Location::Kind::input, now_};
      } else {
        allocate(code_[now_], uses_after_[now_]);
      }
    }
  }

 private:
  static constexpr int none = -1;

  struct Value {
    int reg = none;
    NodeId next_use = never;
    /// A copy in memory, if there is one.
    Location home;
  };

  bool is_in_register(NodeId id) const { return values_[id].reg != none; }

  /// Returns the operand that stays in memory, if any. One that is about to be needed again is better loaded.
  int operand_in_memory(Node& node, std::array<NodeId, 4>& uses_after) const {
    auto& operands = node.operands;
    if (operands[1] == no_node || node.op == VectorOp::redo || narrows(node.op)) return none;
    if (commutes(node.op) && !is_in_register(operands[0]) &&
        (is_in_register(operands[1]) || uses_after[0] > uses_after[1])) {
      std::swap(operands[0], operands[1]);
      std::swap(uses_after[0], uses_after[1]);
    }
    const int k = is_fused(node.op) && !is_in_register(operands[2]) ? 2 : 1;
    if (is_in_register(operands[k]) || std::ranges::count(operands, operands[k]) > 1) return none;
    const bool is_input = values_[operands[k]].home.kind == Location::Kind::input;
    const bool is_needed_soon = uses_after[k] != never && (is_input || uses_after[k] - now_ <= 2);
    return is_needed_soon && std::popcount(free_) > 2 ? none : k;
  }

  void allocate(Node node, std::array<NodeId, 4> uses_after) {
    const int in_memory = operand_in_memory(node, uses_after);
    const auto operands = static_cast<int>(std::ranges::find(node.operands, no_node) - node.operands.begin());
    Operation operation{node, 0, {}};
    for (int k = 0; k < operands; ++k) {
      if (k != in_memory && !is_in_register(node.operands[k])) reload(node.operands[k]);
    }
    for (int k = 0; k < operands; ++k) {
      const Value& value = values_[node.operands[k]];
      operation.sources[k] = k == in_memory ? value.home : Location{Location::Kind::in_register, value.reg};
    }

    // The target is best the register of an operand that dies here, since some instructions overwrite one.
    int target = none;
    for (int k = 0; k < operands; ++k) {
      Value& value = values_[node.operands[k]];
      if (uses_after[k] != never || value.reg == none || value.reg >= limit_) continue;
      if (target == none) target = value.reg;
      free_ |= std::uint32_t{1} << std::exchange(value.reg, none);
    }
    if (!is_effect(node.op)) operation.target = assign(now_, target == none ? free_register() : target);
    for (int k = 0; k < operands; ++k) {
      Value& value = values_[node.operands[k]];
      value.next_use = uses_after[k];
      if (value.next_use == never && value.home.kind == Location::Kind::spilled) {
        free_slots_.push_back(std::exchange(value.home, {}).index);
      }
    }
    result_.operations.push_back(operation);
  }

  int assign(NodeId id, int reg) {
    free_ &= ~(std::uint32_t{1} << reg);
    holders_[reg] = id;
    return values_[id].reg = reg;
  }

  void reload(NodeId id) {
    const int reg = assign(id, free_register());
    result_.operations.push_back({{VectorOp::move, code_[id].lane}, reg, {values_[id].home}});
  }

  /// The operands of the current node are next used now, so they are never evicted.
  int free_register() {
    if (free_ != 0) return std::countr_zero(free_);
    const auto gain = [&](NodeId id) {
      // A value that is in memory already costs no store.
      return std::int64_t{values_[id].next_use - now_} * (values_[id].home.kind == Location::Kind::none ? 1 : 4);
    };
    const NodeId victim = std::ranges::max(std::span(holders_).first(limit_), {}, gain);
    Value& value = values_[victim];
    if (value.home.kind == Location::Kind::none) {
      if (free_slots_.empty()) free_slots_.push_back(result_.spill_slots++);
      value.home = {Location::Kind::spilled, free_slots_.back()};
      free_slots_.pop_back();
      result_.operations.push_back(
          {{VectorOp::spill, code_[victim].lane}, 0, {{{Location::Kind::in_register, value.reg}, value.home}}});
    }
    return std::exchange(value.reg, none);
  }

  AllocatedCode& result_;
  const VectorCode& code_;
  std::vector<Value> values_;
  /// For each operand of each node, the node that uses it next.
  std::vector<std::array<NodeId, 4>> uses_after_;
  int limit_;
  /// One bit for each free register.
  std::uint32_t free_;
  std::array<NodeId, 32> holders_ = {};
  std::vector<int> free_slots_;
  NodeId now_ = 0;
};

}  // namespace

int register_pressure(const VectorCode& code) {
  // A plain load needs a register only from its first use to its last.
  std::vector<int> uses(code.size());
  for (const Node& node : code) {
    for (const NodeId operand : node.operands) {
      if (operand != no_node) ++uses[operand];
    }
  }
  std::vector<bool> is_live(code.size());
  int live = 0;
  int most = 1;
  for (std::size_t i = 0; i < code.size(); ++i) {
    for (const NodeId operand : code[i].operands) {
      if (operand == no_node || is_invariant(code[operand].op)) continue;
      const bool stays_live = --uses[operand] > 0;
      live += int{stays_live} - int{is_live[operand]};
      is_live[operand] = stays_live;
    }
    is_live[i] = !is_invariant(code[i].op) && !is_effect(code[i].op) && !is_plain_load(code[i]);
    if (is_live[i]) ++live;
    most = std::max(most, live);
  }
  return most;
}

AllocatedCode allocate_registers(VectorCode code, bool is_tail, int free_registers, std::span<const NodeId> resident) {
  AllocatedCode result{std::move(code), {}, 0, is_tail};
  RegisterAllocator(result, free_registers, resident).run();
  return result;
}

}  // namespace kiln::detail::cpu::jit
