// Makes a loop for the interpreter: it selects a kernel or an opcode for each instruction, and allocates the
// temporaries.
#include <algorithm>
#include <optional>
#include <utility>

#include "backend/cpu/interpreter/interpreted_loop.h"
#include "backend/cpu/interpreter/opcodes.h"

namespace kiln::detail::cpu {
namespace {

constinit InterpreterCache interpreted_loops;

/// A chunk is a whole number of the register interpreter's accumulators, as many as leave half of a 32 KiB L1 to the
/// operands. Only a program with very many temporaries has a shorter one.
std::int64_t chunk_length_for(std::int64_t bytes_per_element) {
  constexpr std::int64_t accumulator = 256;
  constexpr std::int64_t budget = std::int64_t{16} << 10;
  static_assert(max_temporaries * sizeof(double) * 8 <= max_interpreter_workspace);
  const std::int64_t fitting =
      std::clamp(budget / bytes_per_element / accumulator * accumulator, accumulator, 4 * accumulator);
  return std::min(fitting, max_interpreter_workspace / bytes_per_element / 8 * 8);
}

class BytecodeCompiler {
 public:
  explicit BytecodeCompiler(const LoopForm& form)
      : form_(form),
        program_(form.program),
        result_slot_(static_cast<Slot>(form.result_operand())),
        values_(program_.size()) {}

  InterpretedLoop compile() && {
    loop_.column_strides.resize(result_slot_ + 1);
    for (std::size_t i = 0; i < values_.size(); ++i) {
      const Instruction& instruction = program_[i];
      for (int k = 0; k < arity(instruction.op); ++k) ++values_[instruction.operands[static_cast<std::size_t>(k)]].uses;
      if (arity(instruction.op) == 0) add_leaf(i);
    }
    for (std::size_t i = 0; i < program_.side_outputs.size(); ++i) add_side_output(i);
    loop_.column_strides[result_slot_] = size_of(values_.size() - 1);
    for (std::size_t i = 0; i < values_.size(); ++i) {
      if (arity(program_[i].op) == 0) continue;
      runs_in_registers(program_[i].op, program_[i].dtype) ? add_register_operation(i) : add_block_operation(i);
    }
    end_interpretation();
    if (values_.back().output) loop_.steps.push_back({.out = result_slot_, .in = {values_.back().slot}});
    const std::int64_t bytes_per_element = loop_.temporaries * widest_temporary_;
    loop_.chunk_length = bytes_per_element == 0 ? std::int64_t{1} << 30 : chunk_length_for(bytes_per_element);
    loop_.temporary_bytes = loop_.chunk_length * widest_temporary_;
    return std::move(loop_);
  }

 private:
  struct Value {
    /// The uses that have not been compiled yet.
    int uses = 0;
    Slot slot = 0;
    bool temporary = false;
    bool output = false;
    InputAccess access = InputAccess::contiguous;
    /// The temporary that repeats the value's one element, once a block kernel has needed that.
    std::optional<Slot> broadcast;
  };

  struct Temporary {
    Slot slot;
    std::uint8_t size;
  };

  static constexpr std::size_t nothing = ~std::size_t{0};

  bool is_result(std::size_t index) const { return index + 1 == values_.size(); }
  std::uint8_t size_of(std::size_t index) const {
    return static_cast<std::uint8_t>(element_size(program_[index].dtype));
  }

  Slot new_temporary(std::uint8_t size) {
    widest_temporary_ = std::max<std::int64_t>(widest_temporary_, size);
    return static_cast<Slot>(result_slot_ + 1 + loop_.scalar_count + loop_.temporaries++);
  }

  /// Reuses a free temporary of the same element size, or makes a new one.
  ///
  /// The interpreter finishes each part of a chunk before it begins the next, so where a temporary changed its width,
  /// one part's new elements would overwrite another's old ones.
  Slot any_temporary(std::uint8_t size) {
    const auto fitting =
        std::find_if(free_.rbegin(), free_.rend(), [&](const Temporary& each) { return each.size == size; });
    if (fitting == free_.rend()) return new_temporary(size);
    const Slot slot = fitting->slot;
    free_.erase(fitting.base() - 1);
    return slot;
  }

  Slot assign_slot(std::size_t index) {
    Value& value = values_[index];
    if (value.output) return value.slot;
    value.temporary = !is_result(index);
    value.slot = value.temporary ? any_temporary(size_of(index)) : result_slot_;
    return value.slot;
  }

  void release_operands(const Instruction& instruction) {
    for (int k = 0; k < arity(instruction.op); ++k) {
      const std::size_t index = instruction.operands[static_cast<std::size_t>(k)];
      Value& value = values_[index];
      if (--value.uses == 0 && value.temporary) free_.push_back({value.slot, size_of(index)});
    }
  }

  void add_leaf(std::size_t index) {
    Value& value = values_[index];
    const ValueId leaf = program_[index].operands[0];
    const bool is_load = program_[index].op == Op::load;
    value.slot = static_cast<Slot>(is_load ? leaf : result_slot_ + 1 + leaf);
    value.access = is_load ? form_.inputs[leaf] : InputAccess::scalar;
    if (!is_load) ++loop_.scalar_count;
    if (!is_repeated(value.access)) loop_.column_strides[leaf] = size_of(index);
  }

  void add_side_output(std::size_t output) {
    const ValueId index = program_.side_outputs[output];
    Value& value = values_[index];
    ++value.uses;
    value.output = true;
    value.slot = static_cast<Slot>(form_.side_output_operand(output));
    loop_.column_strides[value.slot] = size_of(index);
  }

  /// Emits the variant of a binary `opcode` that suits its operand.
  void emit(Opcode opcode, std::size_t operand) {
    const Value& value = values_[operand];
    loop_.code.push_back(
        {static_cast<Opcode>(static_cast<int>(opcode) + (is_repeated(value.access) ? 1 : 0)), value.slot});
  }

  void interpret_in(DType dtype) {
    if (accumulator_ != nothing && program_[accumulator_].dtype != dtype) end_interpretation();
    if (accumulator_ != nothing) return;
    loop_.steps.push_back({.interpreter = interpreter(dtype), .first = static_cast<std::uint32_t>(loop_.code.size())});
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
    loop_.code.push_back({Opcode::store, assign_slot(accumulator_)});
  }

  void end_interpretation() {
    if (accumulator_ == nothing) return;
    store_accumulator();
    loop_.code.push_back({Opcode::stop});
    accumulator_ = nothing;
  }

  /// Returns a slot that has the value for every element of the chunk, even if the value is a scalar.
  Slot dense_slot(std::size_t index) {
    Value& value = values_[index];
    if (!is_repeated(value.access)) return value.slot;
    if (!value.broadcast) {
      value.broadcast = new_temporary(size_of(index));
      loop_.broadcasts.push_back({*value.broadcast, value.slot, size_of(index), value.access == InputAccess::per_row});
    }
    return *value.broadcast;
  }

  void add_block_operation(std::size_t index) {
    end_interpretation();
    const Instruction& instruction = program_[index];
    const auto operands = static_cast<std::size_t>(arity(instruction.op));
    const DType dtype = program_[instruction.operands[operands - 1]].dtype;
    InterpretedLoop::Step step{.kernel = instruction.op == Op::cast ? cast_kernel(dtype, instruction.dtype)
                                                                    : block_kernel(instruction.op, dtype)};
    for (std::size_t k = 0; k < operands; ++k) step.in[k] = dense_slot(instruction.operands[k]);
    // The result gets its slot before the operands release theirs, since a kernel cannot widen elements in place.
    step.out = assign_slot(index);
    loop_.steps.push_back(step);
    release_operands(instruction);
  }

  const LoopForm& form_;
  const Program& program_;
  Slot result_slot_;
  InterpretedLoop loop_;
  PoolVector<Value> values_;
  PoolVector<Temporary> free_;
  std::int64_t widest_temporary_ = 0;
  /// The value that is in the interpreter's registers.
  std::size_t accumulator_ = nothing;
};

}  // namespace

InterpreterCache& interpreter_cache() { return interpreted_loops; }

Ref<const InterpreterCache::Entry> interpreted_loop(const LoopForm& form) {
  ProgramKey key(form.program);
  // A loop points to the kernels of one Highway target. The address of any one of them identifies that target.
  key.add(interpreter(DType::f32));
  for (const InputAccess access : form.inputs) key.add(access);
  if (Ref<const InterpreterCache::Entry> entry = interpreted_loops.find(key)) return entry;
  return interpreted_loops.insert(key, or_memory_error([&] { return BytecodeCompiler(form).compile(); }));
}

}  // namespace kiln::detail::cpu
