// Gives each instruction of a program its vector code, and converts values between memory and lanes.
#include "backend/cpu/jit/vectorize.h"

#include <vector>

#include "backend/cpu/interpreter/block_kernels.h"
#include "backend/cpu/jit/operations.h"
#include "core/dtype/dtype.h"

namespace kiln::detail::cpu::jit {
namespace {

/// The dtype that a load or a store of vector code takes for elements of `dtype`.
DType stored_as(DType dtype) {
  if (dtype == DType::bf16) return DType::u16;
  return dtype == DType::boolean ? DType::u8 : dtype;
}

class Vectorizer {
 public:
  explicit Vectorizer(const LoopForm& form) : form_(form), program_(form.program) {}

  VectorCode run(std::size_t max_nodes) {
    for (const Instruction& instruction : program_.instructions) {
      values_.push_back(arity(instruction.op) == 0 ? leaf(instruction) : operation(instruction));
      if (code_.size() > max_nodes) return {};
    }
    std::vector<Node> effects;
    effects.reserve(program_.side_outputs.size() + 1);
    for (std::size_t i = 0; i < program_.side_outputs.size(); ++i) {
      effects.push_back(store(VectorOp::store, program_.side_outputs[i], form_.side_output_operand(i)));
    }
    VectorOp last = form_.result == ResultUse::stream ? VectorOp::stream : VectorOp::store;
    if (form_.result == ResultUse::partial_sums) last = VectorOp::accumulate;
    effects.push_back(store(last, program_.size() - 1, form_.result_operand()));
    for (const Node& effect : effects) code_.add(effect);
    return code_.finish();
  }

 private:
  NodeId leaf(const Instruction& instruction) {
    const std::size_t index = instruction.operands[0];
    VectorOp op = VectorOp::scalar;
    if (instruction.op == Op::load) op = is_repeated(form_.inputs[index]) ? VectorOp::repeated : VectorOp::load;
    const DType dtype = instruction.dtype;
    const NodeId x = code_.add({.op = op, .lane = lane_of(dtype), .immediate = index, .stored = stored_as(dtype)});
    if (dtype == DType::bf16) return code_.with_immediate(VectorOp::shift_left, Lane::i32, x, 16);
    return dtype == DType::boolean ? code_.add(VectorOp::greater, Lane::i32, x, code_.constant(Lane::i32, 0)) : x;
  }

  Node store(VectorOp op, std::size_t value, std::size_t operand) {
    const Instruction& instruction = program_[value];
    const DType dtype = instruction.dtype;
    NodeId x = values_[value];
    // A load is put off until its value is used, and by then an earlier store may have replaced that input.
    if (code_.op_of(x) == VectorOp::load && !program_.side_outputs.empty())
      x = code_.add(VectorOp::bit_or, code_.lane_of(x), x, x);
    if (is_half(dtype) && instruction.op == Op::cast) {
      // The store itself rounds to f16, and the shift below drops the low half of a bf16.
      const NodeId unrounded = values_[instruction.operands[0]];
      x = dtype == DType::f16 ? unrounded : rounded_to_bf16(code_, unrounded);
    }
    if (dtype == DType::bf16) x = code_.with_immediate(VectorOp::shift_right, Lane::i32, x, 16);
    if (dtype == DType::boolean) x = conversion(code_, x, dtype, DType::u8);
    if (dtype == DType::i8 || dtype == DType::i16) x = wrapped(code_, x, dtype == DType::i8 ? DType::u8 : DType::u16);
    return {op, lane_of(dtype), {x, no_node, no_node, no_node}, operand, stored_as(dtype)};
  }

  NodeId operation(const Instruction& instruction) {
    const auto [op, dtype, operands] = instruction;
    const NodeId a = values_[operands[0]];
    const NodeId b = arity(op) > 1 ? values_[operands[1]] : no_node;
    const DType from = program_[operands[0]].dtype;
    if (op == Op::cast) return conversion(code_, a, from, dtype);
    if (op == Op::where) {
      const Lane lane = dtype == DType::boolean ? code_.lane_of(b) : lane_of(dtype);
      const NodeId c = values_[operands[2]];
      return code_.add(VectorOp::select, lane, resized_mask(code_, a, lane), b,
                       dtype == DType::boolean ? resized_mask(code_, c, lane) : c);
    }
    return from == DType::boolean ? on_masks(op, a, b) : on_numbers(op, from, a, b);
  }

  NodeId on_numbers(Op op, DType dtype, NodeId a, NodeId b) {
    const NodeId result = (kind_of(dtype) == Float ? float_operation : integer_operation)(code_, op, dtype, a, b);
    if (result != no_node) return result;
    // An operation without vector code calls the interpreter's kernel for each vector.
    const Lane lane = lane_of(dtype);
    const BlockKernel kernel = block_kernel(op, element_size(dtype) < 4 ? DType::i32 : dtype);
    const NodeId all = code_.constant(lane, ~std::uint64_t{0});
    return wrapped(code_, code_.add({VectorOp::redo, lane, {a, all, a, b}, reinterpret_cast<std::uintptr_t>(kernel)}),
                   dtype);
  }

  NodeId on_masks(Op op, NodeId a, NodeId b) {
    if (info_of(op).types == kinds::bits) {
      const Lane lane = code_.lane_of(a);
      return on_numbers(op, is_wide(lane) ? DType::i64 : DType::i32, a,
                        b == no_node ? b : resized_mask(code_, b, lane));
    }
    const auto as_byte = [&](NodeId x) { return x == no_node ? x : conversion(code_, x, DType::boolean, DType::u8); };
    const NodeId result = on_numbers(op, DType::u8, as_byte(a), as_byte(b));
    return is_comparison(op) ? result : conversion(code_, result, DType::u8, DType::boolean);
  }

  const LoopForm& form_;
  const Program& program_;
  CodeBuilder code_;
  std::vector<NodeId> values_;
};

}  // namespace

VectorCode vectorize(const LoopForm& form, std::size_t max_nodes) { return Vectorizer(form).run(max_nodes); }

}  // namespace kiln::detail::cpu::jit
