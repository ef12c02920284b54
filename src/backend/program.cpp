// Building, hashing and printing programs.
#include "backend/program.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <iterator>

namespace kiln::detail {
namespace {

/// Appends `item` and returns its index. The first call makes room for a typical program.
template <class T>
ValueId append_to(PoolVector<T>& list, const T& item, std::size_t typical_size) {
  if (list.empty()) list.reserve(typical_size);
  list.push_back(item);
  return static_cast<ValueId>(list.size() - 1);
}

}  // namespace

std::uint64_t Program::hash() const {
  std::uint64_t result = combine_hash(0, instructions.size());
  for (const Instruction& instruction : instructions) {
    result = combine_hash(result, std::bit_cast<std::uint64_t>(instruction));
  }
  for (const ValueId value : side_outputs) result = combine_hash(result, value);
  return result;
}

std::string Program::name() const { return fmt::format("{:08x}", hash() >> 32); }

std::string Program::to_string() const {
  std::string text;
  const auto out = std::back_inserter(text);
  for (std::size_t value = 0; value < size(); ++value) {
    const auto& [op, dtype, operands] = instructions[value];
    fmt::format_to(out, "%{} = {}", value, name_of(op));
    if (arity(op) == 0) fmt::format_to(out, " {}", operands[0]);
    for (std::size_t k = 0; k < static_cast<std::size_t>(arity(op)); ++k) {
      fmt::format_to(out, "{} %{}", k == 0 ? "" : ",", operands[k]);
    }
    const bool is_side_output = std::ranges::count(side_outputs, value) > 0;
    fmt::format_to(out, " : {}{}\n", kiln::to_string(dtype), is_side_output ? ", side output" : "");
  }
  return text;
}

ValueId BoundProgram::emit(const Instruction& instruction) { return append_to(code.instructions, instruction, 32); }

ValueId BoundProgram::load(const Array& input, DType loaded) {
  return emit({Op::load, loaded, {append_to(inputs, input, 4)}});
}

ValueId BoundProgram::constant(const Bits& scalar, DType scalar_dtype) {
  return emit({Op::constant, scalar_dtype, {append_to(scalars, scalar, 8)}});
}

BoundProgram BoundProgram::identity(const Array& input) {
  BoundProgram program(input.layout.shape);
  program.load(input, input.dtype);
  return program;
}

}  // namespace kiln::detail
