#include "backend/cpu/plan.h"

#include <algorithm>
#include <optional>
#include <utility>

namespace kiln::detail::cpu {
namespace {

using Action = Code::Action;

/// An input this large is unlikely to be in L2.
constexpr std::int64_t streaming_bytes = std::int64_t{768} << 10;

/// The interpreter's action for `op` with the accumulator as first operand, or if `reversed` as second.
std::optional<Action> action_for(Op op, bool reversed = false) {
  switch (op) {
    case Op::add:
      return Action::add;
    case Op::multiply:
      return Action::multiply;
    case Op::subtract:
      return reversed ? Action::subtract_reversed : Action::subtract;
    case Op::divide:
      return reversed ? Action::divide_reversed : Action::divide;
    case Op::maximum:
      return reversed ? Action::maximum_reversed : Action::maximum;
    case Op::minimum:
      return reversed ? Action::minimum_reversed : Action::minimum;
    case Op::negate:
      return Action::negate;
    case Op::abs:
      return Action::abs;
    case Op::square:
      return Action::square;
    case Op::sqrt:
      return Action::sqrt;
    case Op::relu:
      return Action::relu;
    default:
      return std::nullopt;
  }
}

bool runs_in_registers(const Instruction& instruction) {
  return (instruction.dtype == DType::f32 || instruction.dtype == DType::f64) && action_for(instruction.op);
}

class Planner {
 public:
  Planner(const Program& program, Plan& plan) : program_(program), plan_(plan), values_(program.code.size()) {
    plan_.walks.reserve(values_.size());
    plan_.bindings.reserve(values_.size());
    plan_.steps.reserve(values_.size());
    plan_.code.reserve(3 * values_.size());
  }

  void plan() {
    for (std::size_t i = 0; i < values_.size(); ++i) {
      const Instruction& instruction = program_.code[i];
      for (int k = 0; k < arity(instruction.op); ++k) ++values_[instruction.operands[static_cast<std::size_t>(k)]].uses;
      if (arity(instruction.op) == 0) add_leaf(i);
    }
    for (const SideOutput& output : program_.side_outputs) add_side_output(output);
    for (std::size_t i = 0; i < values_.size(); ++i) {
      if (arity(program_.code[i].op) == 0) continue;
      if (runs_in_registers(program_.code[i])) {
        add_register_operation(i);
      } else {
        add_block_operation(i);
      }
    }
    end_interpretation();
    if (values_.back().output) plan_.steps.push_back({.index = values_.back().walk, .out = Plan::result_slot});
  }

  std::int64_t widest_temporary() const { return widest_temporary_; }

 private:
  struct Value {
    /// Those not planned yet.
    int uses = 0;
    Slot slot = 0;
    bool temporary = false;
    bool output = false;
    /// It comes from beyond L2, and no code prefetches it yet.
    bool streams = false;
    /// The slot points to one element, which holds for the whole chunk.
    bool scalar = false;
    std::uint16_t walk = 0;
    /// For a scalar that never changes, the temporary that repeats it, once there is one.
    std::optional<Slot> repeated;
  };

  static constexpr std::size_t nothing = ~std::size_t{0};

  bool is_result(std::size_t index) const { return index + 1 == values_.size(); }

  Slot new_temporary(DType dtype) {
    widest_temporary_ = std::max(widest_temporary_, element_size(dtype));
    plan_.temporaries.push_back(slots_);
    return slots_++;
  }

  Slot any_temporary(DType dtype) {
    if (free_.empty()) return new_temporary(dtype);
    widest_temporary_ = std::max(widest_temporary_, element_size(dtype));
    const Slot slot = free_.back();
    free_.pop_back();
    return slot;
  }

  Slot place(std::size_t index) {
    Value& value = values_[index];
    if (value.output) return value.slot;
    value.temporary = !is_result(index);
    value.slot = value.temporary ? any_temporary(program_.code[index].dtype) : Plan::result_slot;
    return value.slot;
  }

  void release_operands(const Instruction& instruction) {
    for (int k = 0; k < arity(instruction.op); ++k) {
      Value& value = values_[instruction.operands[static_cast<std::size_t>(k)]];
      if (--value.uses == 0 && value.temporary) free_.push_back(value.slot);
    }
  }

  // All copies of inputs come first, so that none interrupts the interpreter.
  void add_leaf(std::size_t index) {
    const Instruction& instruction = program_.code[index];
    Value& value = values_[index];
    value.walk = static_cast<std::uint16_t>(plan_.walks.size());
    // A walk can also write, which a plan never does to a leaf.
    auto* constant = const_cast<std::byte*>(instruction.constant.bytes);
    const Walk& walk = instruction.op == Op::load
                           ? plan_.walks.emplace_back(program_.inputs[instruction.operands[0]])
                           : plan_.walks.emplace_back(constant, element_size(instruction.dtype), plan_.count);

    const bool long_runs = walk.is_one_run() || walk.run_length() >= long_run;
    const bool in_place = long_runs && (walk.run_stride() == 0 || walk.run_stride() == 1);
    if (in_place) plan_.row_length = std::min(plan_.row_length, walk.run_length());
    if (in_place && !is_result(index)) {
      value.slot = slots_++;
      value.scalar = walk.run_stride() == 0;
      value.streams =
          !value.scalar && walk.layout().distinct_count() * element_size(instruction.dtype) >= streaming_bytes;
      plan_.bindings.push_back({value.slot, value.walk});
    } else {
      plan_.is_plain_load = in_place && walk.run_stride() == 1;
      plan_.steps.push_back({.index = value.walk, .out = place(index)});
    }
  }

  void add_side_output(const SideOutput& output) {
    Value& value = values_[output.instruction];
    ++value.uses;
    value.output = true;
    value.slot = slots_++;
    value.walk = static_cast<std::uint16_t>(plan_.walks.size());
    plan_.walks.emplace_back(Array{output.memory, row_major({plan_.count}), program_.code[output.instruction].dtype});
    plan_.bindings.push_back({value.slot, value.walk});
  }

  void emit_prefetches() {
    for (const Slot slot : unprefetched_) plan_.code.push_back({Action::prefetch, slot});
    unprefetched_.clear();
  }

  void emit(Action action, std::size_t operand) {
    Value& value = values_[operand];
    plan_.code.push_back({static_cast<Action>(static_cast<int>(action) + (value.scalar ? 1 : 0)), value.slot});
    if (std::exchange(value.streams, false)) unprefetched_.push_back(value.slot);
  }

  // Consecutive operations in registers are of one dtype unless they are unrelated, for a cast is a block kernel.
  void add_register_operation(std::size_t index) {
    const Instruction& instruction = program_.code[index];
    if (accumulator_ != nothing && program_.code[accumulator_].dtype != instruction.dtype) end_interpretation();
    if (accumulator_ == nothing) {
      plan_.steps.push_back(
          {.interpreter = interpreter(instruction.dtype), .index = static_cast<std::uint32_t>(plan_.code.size())});
    }

    const std::size_t first = instruction.operands[0];
    const std::size_t second = arity(instruction.op) == 2 ? instruction.operands[1] : nothing;
    const bool reversed = second != nothing && second != first && second == accumulator_;
    const bool continues = reversed || first == accumulator_;
    if (accumulator_ != nothing && values_[accumulator_].uses > (continues ? 1 : 0)) store_accumulator();
    if (!continues) emit(Action::load, first);
    const Action action = action_for(instruction.op, reversed).value_or(Action::stop);
    if (second == nothing) {
      plan_.code.push_back({action});
    } else {
      emit(action, reversed ? first : second);
    }
    // The divider is busy for hundreds of cycles, in which memory would idle.
    if (instruction.op == Op::sqrt || instruction.op == Op::divide) emit_prefetches();
    release_operands(instruction);
    accumulator_ = index;
  }

  void store_accumulator() { plan_.code.push_back({Action::store, place(accumulator_)}); }

  void end_interpretation() {
    if (accumulator_ == nothing) return;
    store_accumulator();
    emit_prefetches();
    plan_.code.push_back({Action::stop});
    accumulator_ = nothing;
  }

  /// A slot with one element of the value for each of the chunk.
  Slot dense_slot(std::size_t index, PoolVector<Slot>& borrowed) {
    Value& value = values_[index];
    if (!value.scalar) return value.slot;
    if (!plan_.walks[value.walk].is_one_run()) {
      borrowed.push_back(any_temporary(program_.code[index].dtype));
      plan_.steps.push_back({.index = value.walk, .out = borrowed.back()});
      return borrowed.back();
    }
    if (!value.repeated) {
      value.repeated = new_temporary(program_.code[index].dtype);
      plan_.invariants.push_back({*value.repeated, value.walk});
    }
    return *value.repeated;
  }

  void add_block_operation(std::size_t index) {
    end_interpretation();
    const Instruction& instruction = program_.code[index];
    const auto operands = static_cast<std::size_t>(arity(instruction.op));
    const DType dtype = program_.code[instruction.operands[operands - 1]].dtype;
    Plan::Step step{.kernel = instruction.op == Op::cast ? cast_kernel(dtype, instruction.dtype)
                                                         : block_kernel(instruction.op, dtype)};
    PoolVector<Slot> borrowed;
    for (std::size_t k = 0; k < operands; ++k) step.operands[k] = dense_slot(instruction.operands[k], borrowed);
    // Placed before the operands are released: a kernel cannot widen elements in place.
    step.out = place(index);
    plan_.steps.push_back(step);
    release_operands(instruction);
    free_.insert(free_.end(), borrowed.begin(), borrowed.end());
  }

  const Program& program_;
  Plan& plan_;
  PoolVector<Value> values_;
  PoolVector<Slot> free_;
  PoolVector<Slot> unprefetched_;
  Slot slots_ = Plan::result_slot + 1;
  std::size_t accumulator_ = nothing;
  std::int64_t widest_temporary_ = 0;
};

/// Whole accumulators of the interpreter, as many as leave half of a 32 KiB L1 to the inputs.
std::int64_t chunk_length_for(std::int64_t bytes_per_element) {
  constexpr std::int64_t budget = std::int64_t{16} << 10;
  constexpr std::int64_t longest = 1024;
  const std::int64_t fitting = std::clamp(budget / bytes_per_element / long_run * long_run, long_run, longest);
  return std::min(fitting, max_scratch_bytes / bytes_per_element / 8 * 8);
}

}  // namespace

Plan::Plan(const Program& program)
    : count(count_of(program.shape)),
      row_length(count),
      chunk_length(count),
      result_size(element_size(program.dtype())) {
  Planner planner(program, *this);
  planner.plan();
  if (temporaries.empty()) return;
  chunk_length = chunk_length_for(static_cast<std::int64_t>(temporaries.size()) * planner.widest_temporary());
  temporary_bytes = chunk_length * planner.widest_temporary();
}

}  // namespace kiln::detail::cpu
