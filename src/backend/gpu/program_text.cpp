// The renderer of programs. It sees no array, size or scalar, so its text cannot depend on them.
#include "backend/gpu/program_text.h"

#include <array>
#include <string>

#include "backend/gpu/dialect.h"
#include "backend/gpu/operations.h"

namespace kiln::detail::gpu {
namespace {

/// All elements are loaded before any is stored, so an output may be an input.
class ProgramRenderer {
 public:
  ProgramRenderer(Launch& launch, const Program& program, const Addressing& addressing)
      : launch_(launch), program_(program), addressing_(addressing) {}

  void render() {
    launch_.define("T", type_name(program_.dtype())).define("WIDTH", addressing_.width);
    launch_.define("EACH", "UNROLLED for (int j = 0; j < WIDTH; ++j)");
    find_positions();
    for (std::size_t i = 0; i < program_.size(); ++i) write_instruction(i);
    std::size_t array = addressing_.arrays.size() - program_.side_outputs.size() - (addressing_.stores_result ? 1 : 0);
    for (const ValueId value : program_.side_outputs) write_store(array++, value);
    if (addressing_.stores_result) write_store(array, program_.size() - 1);
    launch_.header("#define result v{}", program_.size() - 1).define("EVALUATE", code_);
  }

 private:
  template <class... Values>
  void add(fmt::format_string<Values...> format, Values&&... values) {
    fmt::format_to(std::back_inserter(code_), format, std::forward<Values>(values)...);
  }

  Access access_to(std::size_t index) const { return addressing_.arrays[index]; }

  /// One division for each axis finds a thread's first indices, and counting up gives the others.
  void find_positions() {
    PoolVector<std::size_t> strided;
    for (std::size_t i = 0; i < addressing_.arrays.size(); ++i) {
      if (access_to(i) == Access::strided) strided.push_back(i);
    }
    if (strided.empty()) return;
    launch_.define("RANK", addressing_.rank).define("INDEX", addressing_.needs_64_bit_index ? "u64" : "u32");
    add("INDEX index[RANK]; INDEX rest = (INDEX)at; "
        "UNROLLED for (int a = RANK - 1; a > 0; --a) {{ index[a] = rest % (INDEX)sizes[a]; rest /= (INDEX)sizes[a]; }} "
        "index[0] = rest; ");
    for (const std::size_t i : strided) add("i64 position{}[WIDTH]; ", i);
    add("EACH {{ ");
    for (const std::size_t i : strided) {
      add("position{0}[j] = 0; UNROLLED for (int a = 0; a < RANK; ++a) position{0}[j] += (i64)index[a] * "
          "strides{0}[a]; ",
          i);
    }
    add("int carry = j + 1 < valid; UNROLLED for (int a = RANK - 1; a >= 0; --a) {{ "
        "index[a] += carry; carry = a > 0 && index[a] == (INDEX)sizes[a]; if (carry) index[a] = 0; }} }} ");
  }

  /// The position in an array of the thread's element `j`, or of its last valid element.
  std::string position_in(std::size_t index) const {
    if (access_to(index) == Access::strided) return fmt::format("position{}[j]", index);
    return access_to(index) == Access::scalar ? "0" : "at + MIN(j, valid - 1)";
  }

  void declare_vector(std::size_t index, DType dtype) {
    launch_.header("typedef struct ALIGNED({}) {{ {} lanes[WIDTH]; }} Vector{};",
                   addressing_.width * element_size(dtype), type_name(dtype), index);
  }

  void write_load(std::size_t value, std::size_t index) {
    if (access_to(index) == Access::vector) {
      declare_vector(index, program_[value].dtype);
      add("if (valid == WIDTH) {{ const Vector{1} all = *(const GLOBAL Vector{1}*)(read{1}_first + at); "
          "EACH v{0}[j] = all.lanes[j]; }} else ",
          value, index);
    }
    add("{{ EACH v{}[j] = read{}({}); }} ", value, index, position_in(index));
  }

  void write_store(std::size_t index, std::size_t value) {
    if (access_to(index) == Access::vector) {
      declare_vector(index, program_[value].dtype);
      add("if (valid == WIDTH) {{ Vector{1} all; EACH all.lanes[j] = v{0}[j]; *(GLOBAL Vector{1}*)(out{1} + at) = all; "
          "}} else ",
          value, index);
    }
    add("{{ EACH if (j < valid) out{}[{}] = v{}[j]; }} ", index, position_in(index), value);
  }

  void write_instruction(std::size_t value) {
    const Instruction& instruction = program_[value];
    const char* type = type_name(instruction.dtype);
    add("{} v{}[WIDTH]; ", type, value);
    if (instruction.op == Op::load) return write_load(value, instruction.operands[0]);
    if (instruction.op == Op::constant) return add("EACH v{}[j] = scalar{}; ", value, instruction.operands[0]);
    const auto count = static_cast<std::size_t>(arity(instruction.op));
    std::array<std::string, 3> names;
    for (std::size_t k = 0; k < count; ++k) names[k] = fmt::format("v{}[j]", instruction.operands[k]);
    const DType dtype = program_[instruction.operands[count - 1]].dtype;
    if (const std::string_view functions = functions_for(instruction.op, dtype); !functions.empty()) {
      launch_.header("{}", functions);
    }
    add("EACH v{}[j] = ({})({}); ", value, type,
        instruction.op == Op::cast ? cast_text(dtype, instruction.dtype, names[0])
                                   : operation_text(instruction.op, dtype, names[0], names[1], names[2]));
  }

  Launch& launch_;
  const Program& program_;
  const Addressing& addressing_;
  std::string code_;
};

}  // namespace

void render_program(Launch& launch, const Program& program, const Addressing& addressing) {
  ProgramRenderer(launch, program, addressing).render();
}

}  // namespace kiln::detail::gpu
