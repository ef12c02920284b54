// Hashing and printing programs.
#include "backend/program.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <iterator>

namespace kiln::detail {

std::uint64_t Program::hash() const {
  std::uint64_t result = instructions.size();
  for (const Instruction& instruction : instructions) {
    result = combine_hash(result, std::bit_cast<std::uint64_t>(instruction));
  }
  for (const ValueId value : side_outputs) result = combine_hash(result, value);
  return result;
}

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

BoundProgram BoundProgram::identity(const Array& input) {
  BoundProgram program(input.layout.shape);
  program.load(input, input.dtype);
  return program;
}

}  // namespace kiln::detail
