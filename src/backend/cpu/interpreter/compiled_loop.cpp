// The compiler of CPU loops: it selects a kernel or an opcode for each instruction, and allocates the temporaries.
#include "backend/cpu/interpreter/compiled_loop.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "backend/cpu/interpreter/opcodes.h"

namespace kiln::detail::cpu {
namespace {

constinit LoopCache compiled_loops;

class LoopCompiler {
 public:
  LoopCompiler(const Program& program, std::span<const InputAccess> inputs, bool streams)
      : program_(program), inputs_(inputs), streams_(streams), values_(program.size()) {}

  CompiledLoop compile() && {
    std::size_t operands = inputs_.size();
    for (std::size_t i = 0; i < values_.size(); ++i) {
      const Instruction& instruction = program_[i];
      for (int k = 0; k < arity(instruction.op); ++k) ++values_[instruction.operands[static_cast<std::size_t>(k)]].uses;
      // All copies of inputs come first, so that none interrupts the interpreter.
      if (instruction.op == Op::load) add_leaf(i, instruction.operands[0], inputs_[instruction.operands[0]]);
      if (instruction.op == Op::constant) add_leaf(i, operands++, InputAccess::scalar);
    }
    for (const ValueId value : program_.side_outputs) add_side_output(value, operands++);
    for (std::size_t i = 0; i < values_.size(); ++i) {
      if (arity(program_[i].op) > 0) add_operation(i);
    }
    end_interpretation();
    if (values_.back().output) loop_.steps.push_back({.index = values_.back().operand, .out = result_slot});
    derive_partial_sum_code();
    return std::move(loop_);
  }

 private:
  struct Value {
    /// The uses that have not been compiled yet.
    int uses = 0;
    Slot slot = 0;
    bool temporary = false;
    bool output = false;
    /// The next bytecode that reads the value should prefetch it.
    bool needs_prefetch = false;
    /// The slot points to one element, which holds for the whole chunk.
    bool scalar = false;
    /// That element is the same in all chunks.
    bool invariant = false;
    std::uint16_t operand = 0;
    /// The temporary that repeats an invariant value, once a block kernel has needed one.
    std::optional<Slot> broadcast;
  };

  struct Temporary {
    Slot slot;
    DType dtype;
  };

  static constexpr std::size_t nothing = ~std::size_t{0};

  bool is_result(std::size_t index) const { return index + 1 == values_.size(); }

  Slot new_temporary_slot(DType dtype) {
    loop_.widest_temporary = std::max(loop_.widest_temporary, element_size(dtype));
    return slots_++;
  }

  /// Reuses a free temporary of the same element size, or makes a new one.
  ///
  /// The interpreter finishes each part of a chunk before it begins the next, so where a temporary changed its width,
  /// one part's new elements would overwrite another's old ones.
  Slot any_temporary(DType dtype) {
    const auto fitting = std::find_if(free_.rbegin(), free_.rend(), [&](const Temporary& temporary) {
      return element_size(temporary.dtype) == element_size(dtype);
    });
    if (fitting == free_.rend()) return loop_.temporaries.emplace_back(new_temporary_slot(dtype));
    const Slot slot = fitting->slot;
    free_.erase(fitting.base() - 1);
    return slot;
  }

  Slot assign_slot(std::size_t index) {
    Value& value = values_[index];
    if (value.output) return value.slot;
    value.temporary = !is_result(index);
    value.slot = value.temporary ? any_temporary(program_[index].dtype) : result_slot;
    return value.slot;
  }

  void release_operands(const Instruction& instruction) {
    for (int k = 0; k < arity(instruction.op); ++k) {
      const std::size_t index = instruction.operands[static_cast<std::size_t>(k)];
      Value& value = values_[index];
      if (--value.uses == 0 && value.temporary) free_.push_back({value.slot, program_[index].dtype});
    }
  }

  void add_leaf(std::size_t index, std::size_t operand, InputAccess access) {
    Value& value = values_[index];
    value.operand = static_cast<std::uint16_t>(operand);
    if (access == InputAccess::gathered || is_result(index)) {
      loop_.steps.push_back({.index = value.operand, .out = assign_slot(index)});
      return;
    }
    value.slot = slots_++;
    value.invariant = access == InputAccess::scalar;
    value.scalar = value.invariant || access == InputAccess::scalar_per_chunk;
    value.needs_prefetch = access == InputAccess::prefetched;
    (value.invariant ? loop_.scalars : loop_.bindings).push_back({value.slot, value.operand});
  }

  void add_side_output(std::size_t index, std::size_t operand) {
    Value& value = values_[index];
    ++value.uses;
    value.output = true;
    value.slot = slots_++;
    value.operand = static_cast<std::uint16_t>(operand);
    loop_.bindings.push_back({value.slot, value.operand});
  }

  /// Emits the variant of a binary `opcode` that suits its operand.
  void emit(Opcode opcode, std::size_t operand) {
    Value& value = values_[operand];
    const int variant = value.scalar ? 1 : (std::exchange(value.needs_prefetch, false) ? 2 : 0);
    loop_.code.push_back({static_cast<Opcode>(static_cast<int>(opcode) + variant), value.slot});
  }

  void add_operation(std::size_t index) {
    const Instruction& instruction = program_[index];
    const DType dtype = instruction.dtype;
    if (runs_in_registers(instruction.op, dtype)) return add_register_operation(index);
    if (instruction.op != Op::cast) return add_block_operation(index);
    const std::size_t source = instruction.operands[0];
    if (is_half(dtype) && source == accumulator_) return add_narrowing_store(index);
    const std::optional<Opcode> load = widening_load(program_[source].dtype, dtype);
    if (load && !values_[source].scalar) return add_widening_load(index, *load);
    add_block_operation(index);
  }

  void interpret_in(DType dtype) {
    if (accumulator_ != nothing && program_[accumulator_].dtype != dtype) end_interpretation();
    if (accumulator_ != nothing) return;
    loop_.steps.push_back({.interpreter = interpreter(dtype), .index = static_cast<std::uint32_t>(loop_.code.size())});
  }

  void add_widening_load(std::size_t index, Opcode load) {
    const Instruction& instruction = program_[index];
    interpret_in(instruction.dtype);
    store_accumulator();
    loop_.code.push_back({load, values_[instruction.operands[0]].slot});
    release_operands(instruction);
    accumulator_ = index;
  }

  void add_narrowing_store(std::size_t index) {
    const Instruction& instruction = program_[index];
    loop_.code.push_back(
        {instruction.dtype == DType::f16 ? Opcode::store_f16 : Opcode::store_bf16, assign_slot(index)});
    release_operands(instruction);
  }

  void add_register_operation(std::size_t index) {
    const Instruction& instruction = program_[index];
    interpret_in(instruction.dtype);
    const std::size_t first = instruction.operands[0];
    const std::size_t second = arity(instruction.op) == 2 ? instruction.operands[1] : nothing;
    const bool reversed = second != nothing && second != first && second == accumulator_;
    const bool continues = reversed || first == accumulator_;
    store_accumulator(continues ? 1 : 0);
    if (!continues) emit(Opcode::load, first);
    const Opcode opcode = opcode_for(instruction.op, reversed).value_or(Opcode::stop);
    if (second == nothing) {
      loop_.code.push_back({opcode});
    } else {
      emit(opcode, reversed ? first : second);
    }
    release_operands(instruction);
    accumulator_ = index;
  }

  /// Stores the value in the registers, unless all of its remaining uses will find it there.
  void store_accumulator(int uses_in_registers = 0) {
    if (accumulator_ == nothing || (values_[accumulator_].uses <= uses_in_registers && !is_result(accumulator_)))
      return;
    const Slot slot = assign_slot(accumulator_);
    loop_.code.push_back({slot == result_slot && streams_ ? Opcode::stream : Opcode::store, slot});
  }

  void end_interpretation() {
    if (accumulator_ == nothing) return;
    store_accumulator();
    loop_.code.push_back({Opcode::stop});
    accumulator_ = nothing;
  }

  /// Returns a slot that has the value for every element of the chunk, even if the value is a scalar.
  Slot dense_slot(std::size_t index, PoolVector<Temporary>& borrowed) {
    Value& value = values_[index];
    if (!value.scalar) return value.slot;
    const DType dtype = program_[index].dtype;
    if (!value.invariant) {
      borrowed.push_back({any_temporary(dtype), dtype});
      loop_.steps.push_back({.index = value.operand, .out = borrowed.back().slot});
      return borrowed.back().slot;
    }
    if (!value.broadcast) {
      value.broadcast = new_temporary_slot(dtype);
      loop_.broadcasts.push_back({*value.broadcast, value.operand, dtype});
    }
    return *value.broadcast;
  }

  void add_block_operation(std::size_t index) {
    end_interpretation();
    const Instruction& instruction = program_[index];
    const auto operands = static_cast<std::size_t>(arity(instruction.op));
    const DType dtype = program_[instruction.operands[operands - 1]].dtype;
    CompiledLoop::Step step{.kernel = instruction.op == Op::cast ? cast_kernel(dtype, instruction.dtype)
                                                                 : block_kernel(instruction.op, dtype)};
    PoolVector<Temporary> borrowed;
    for (std::size_t k = 0; k < operands; ++k) step.in[k] = dense_slot(instruction.operands[k], borrowed);
    // The result gets its slot before the operands release theirs, since a kernel cannot widen elements in place.
    step.out = assign_slot(index);
    loop_.steps.push_back(step);
    release_operands(instruction);
    free_.insert(free_.end(), borrowed.begin(), borrowed.end());
  }

  void derive_partial_sum_code() {
    const auto stores_result = [](Bytecode each) { return each.opcode == Opcode::store && each.slot == result_slot; };
    if (std::ranges::none_of(loop_.code, stores_result)) return;
    loop_.partial_sum_code = loop_.code;
    std::ranges::find_if(loop_.partial_sum_code, stores_result)->opcode = Opcode::partial_sums;
  }

  const Program& program_;
  std::span<const InputAccess> inputs_;
  bool streams_;
  CompiledLoop loop_;
  PoolVector<Value> values_;
  PoolVector<Temporary> free_;
  Slot slots_ = result_slot + 1;
  /// The value that is in the interpreter's registers.
  std::size_t accumulator_ = nothing;
};

}  // namespace

LoopCache& loop_cache() { return compiled_loops; }

Ref<const LoopCache::Entry> compile_loop(const Program& program, std::span<const InputAccess> inputs, bool streams) {
  ProgramKey key(program);
  // A loop points to the kernels of one Highway target. The address of any one of them identifies that target.
  key.add(interpreter(DType::f32)).add(streams);
  for (const InputAccess access : inputs) key.add(access);
  if (Ref<const LoopCache::Entry> entry = compiled_loops.find(key)) return entry;
  return compiled_loops.insert(key, or_memory_error([&] { return LoopCompiler(program, inputs, streams).compile(); }));
}

}  // namespace kiln::detail::cpu
