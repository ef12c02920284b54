#include "backend/cpu/elementwise/plan.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "backend/cpu/elementwise/actions.h"
#include "backend/cpu/parallel/thread_pool.h"

namespace kiln::detail::cpu {
namespace {

/// An input this large is unlikely to be in L2.
constexpr std::int64_t streaming_bytes = std::int64_t{768} << 10;

constexpr std::int64_t longest_chunk = 1024;

/// The length of the pattern if `walk` repeats one so often that it is worth writing out for a chunk, else 0.
std::int64_t short_period(const Walk& walk, std::int64_t count) {
  const std::int64_t period = count / walk.layout().shape[0];
  const bool repeats = !walk.is_one_run() && walk.layout().strides[0] == 0;
  return repeats && period <= 4 * longest_chunk && count >= 2 * (period + longest_chunk) ? period : 0;
}

class Planner {
 public:
  Planner(const BoundProgram& program, Plan& plan) : program_(program), plan_(plan), values_(program.code.size()) {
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
      if (arity(program_.code[i].op) > 0) add_operation(i);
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

  struct Temporary {
    Slot slot;
    DType dtype;
  };

  static constexpr std::size_t nothing = ~std::size_t{0};

  bool is_result(std::size_t index) const { return index + 1 == values_.size(); }

  Slot new_temporary(DType dtype) {
    widest_temporary_ = std::max(widest_temporary_, element_size(dtype));
    plan_.temporaries.push_back(slots_);
    return slots_++;
  }

  /// The interpreter finishes each part of a chunk before it begins the next, so where a temporary changed its width,
  /// one part's new elements would overwrite another's old ones.
  Slot any_temporary(DType dtype) {
    const auto fitting = std::find_if(free_.rbegin(), free_.rend(), [&](const Temporary& temporary) {
      return element_size(temporary.dtype) == element_size(dtype);
    });
    if (fitting == free_.rend()) return new_temporary(dtype);
    const Slot slot = fitting->slot;
    free_.erase(fitting.base() - 1);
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
      const std::size_t index = instruction.operands[static_cast<std::size_t>(k)];
      Value& value = values_[index];
      if (--value.uses == 0 && value.temporary) free_.push_back({value.slot, program_.code[index].dtype});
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
    // Runs that end within an accumulator are worth a pattern too.
    const bool is_ragged = walk.run_length() % long_run != 0 && !is_result(index);
    const std::int64_t period = long_runs && !is_ragged ? 0 : short_period(walk, plan_.count);
    const bool in_place = long_runs && period == 0 && (walk.run_stride() == 0 || walk.run_stride() == 1);
    if (in_place) plan_.row_length = std::min(plan_.row_length, walk.run_length());
    if (in_place && !is_result(index)) {
      value.slot = slots_++;
      value.scalar = walk.run_stride() == 0;
      value.streams =
          !value.scalar && walk.layout().distinct_count() * element_size(instruction.dtype) >= streaming_bytes;
      plan_.bindings.push_back({value.slot, value.walk});
    } else if (period > 0 && !is_result(index)) {
      value.slot = slots_++;
      write_out_pattern(plan_.walks.back(), period, instruction.dtype);
      plan_.bindings.push_back({value.slot, value.walk});
    } else {
      plan_.is_plain_load = in_place && walk.run_stride() == 1;
      plan_.steps.push_back({.index = value.walk, .out = place(index)});
    }
  }

  /// A bias under short rows would be gathered anew for each chunk. Instead it is repeated once, far enough for a chunk
  /// that begins anywhere in it.
  void write_out_pattern(Walk& walk, std::int64_t period, DType dtype) {
    const std::int64_t size = element_size(dtype);
    const std::int64_t bytes = (period + longest_chunk) * size;
    std::byte* pattern = plan_.patterns.emplace_back(allocate_host(bytes)).data();
    walk.read(0, period, pattern);
    for (std::int64_t done = period * size; done < bytes; done *= 2) {
      std::copy_n(pattern, std::min(done, bytes - done), pattern + done);
    }
    walk = Walk(Array{pattern, {{plan_.count / period, period}, {0, 1}}, dtype});
    plan_.chunk_length = longest_chunk;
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

  void emit(Action action, std::size_t operand) {
    Value& value = values_[operand];
    const int form = value.scalar ? 1 : (std::exchange(value.streams, false) ? 2 : 0);
    plan_.code.push_back({static_cast<Action>(static_cast<int>(action) + form), value.slot});
  }

  void add_operation(std::size_t index) {
    const Instruction& instruction = program_.code[index];
    const DType dtype = instruction.dtype;
    if (runs_in_registers(instruction.op, dtype)) return add_register_operation(index);
    if (instruction.op != Op::cast) return add_block_operation(index);
    const std::size_t source = instruction.operands[0];
    if (is_half(dtype) && source == accumulator_) return add_narrowing_store(index);
    const std::optional<Action> load = widening_load(program_.code[source].dtype, dtype);
    if (load && !values_[source].scalar) return add_widening_load(index, *load);
    add_block_operation(index);
  }

  void interpret_in(DType dtype) {
    if (accumulator_ != nothing && program_.code[accumulator_].dtype != dtype) end_interpretation();
    if (accumulator_ != nothing) return;
    plan_.steps.push_back({.interpreter = interpreter(dtype), .index = static_cast<std::uint32_t>(plan_.code.size())});
  }

  void add_widening_load(std::size_t index, Action load) {
    const Instruction& instruction = program_.code[index];
    interpret_in(instruction.dtype);
    store_accumulator();
    plan_.code.push_back({load, values_[instruction.operands[0]].slot});
    release_operands(instruction);
    accumulator_ = index;
  }

  void add_narrowing_store(std::size_t index) {
    const Instruction& instruction = program_.code[index];
    plan_.code.push_back({instruction.dtype == DType::f16 ? Action::store_f16 : Action::store_bf16, place(index)});
    release_operands(instruction);
  }

  void add_register_operation(std::size_t index) {
    const Instruction& instruction = program_.code[index];
    interpret_in(instruction.dtype);
    const std::size_t first = instruction.operands[0];
    const std::size_t second = arity(instruction.op) == 2 ? instruction.operands[1] : nothing;
    const bool reversed = second != nothing && second != first && second == accumulator_;
    const bool continues = reversed || first == accumulator_;
    store_accumulator(continues ? 1 : 0);
    if (!continues) emit(Action::load, first);
    const Action action = action_for(instruction.op, reversed).value_or(Action::stop);
    if (second == nothing) {
      plan_.code.push_back({action});
    } else {
      emit(action, reversed ? first : second);
    }
    release_operands(instruction);
    accumulator_ = index;
  }

  /// Unless it has no more uses than those that will find it in the registers.
  void store_accumulator(int uses_in_registers = 0) {
    if (accumulator_ == nothing || (values_[accumulator_].uses <= uses_in_registers && !is_result(accumulator_)))
      return;
    const Slot slot = place(accumulator_);
    plan_.code.push_back({slot == Plan::result_slot && plan_.streams_result ? Action::stream : Action::store, slot});
  }

  void end_interpretation() {
    if (accumulator_ == nothing) return;
    store_accumulator();
    plan_.code.push_back({Action::stop});
    accumulator_ = nothing;
  }

  /// A slot with one element of the value for each of the chunk.
  Slot dense_slot(std::size_t index, PoolVector<Temporary>& borrowed) {
    Value& value = values_[index];
    if (!value.scalar) return value.slot;
    if (!plan_.walks[value.walk].is_one_run()) {
      borrowed.push_back({any_temporary(program_.code[index].dtype), program_.code[index].dtype});
      plan_.steps.push_back({.index = value.walk, .out = borrowed.back().slot});
      return borrowed.back().slot;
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
    PoolVector<Temporary> borrowed;
    for (std::size_t k = 0; k < operands; ++k) step.operands[k] = dense_slot(instruction.operands[k], borrowed);
    // Placed before the operands are released: a kernel cannot widen elements in place.
    step.out = place(index);
    plan_.steps.push_back(step);
    release_operands(instruction);
    free_.insert(free_.end(), borrowed.begin(), borrowed.end());
  }

  const BoundProgram& program_;
  Plan& plan_;
  PoolVector<Value> values_;
  PoolVector<Temporary> free_;
  Slot slots_ = Plan::result_slot + 1;
  std::size_t accumulator_ = nothing;
  std::int64_t widest_temporary_ = 0;
};

/// Whole accumulators of the interpreter, as many as leave half of a 32 KiB L1 to the inputs.
std::int64_t chunk_length_for(std::int64_t bytes_per_element) {
  constexpr std::int64_t budget = std::int64_t{16} << 10;
  const std::int64_t fitting = std::clamp(budget / bytes_per_element / long_run * long_run, long_run, longest_chunk);
  return std::min(fitting, max_scratch_bytes / bytes_per_element / 8 * 8);
}

}  // namespace

Plan::Plan(const BoundProgram& program, bool streams)
    : count(count_of(program.shape)),
      row_length(count),
      chunk_length(count),
      dtype(program.dtype()),
      result_size(element_size(dtype)),
      streams_result(streams) {
  Planner planner(program, *this);
  planner.plan();
  if (!temporaries.empty()) {
    chunk_length = chunk_length_for(std::ssize(temporaries) * planner.widest_temporary());
    temporary_bytes = chunk_length * planner.widest_temporary();
  }
  static_assert(max_read * std::int64_t{sizeof(double)} + max_scratch_bytes <= worker_workspace_bytes);
  const std::int64_t bytes = read_bytes() + std::ssize(temporaries) * temporary_bytes;
  workspace =
      Memory(static_cast<std::byte*>(allocate(static_cast<std::size_t>(bytes))), bytes,
             [](std::byte* data, std::int64_t size) noexcept { deallocate(data, static_cast<std::size_t>(size)); });
}

void Plan::prepare_partial_sums() {
  const auto stores_result = [](const Code& each) { return each.action == Action::store && each.slot == result_slot; };
  if (std::ranges::none_of(code, stores_result)) return;
  partial_sum_code = code;
  std::ranges::find_if(partial_sum_code, stores_result)->action = Action::partial_sums;
}

}  // namespace kiln::detail::cpu
