#include "backend/gpu/program_text.h"

#include <algorithm>
#include <array>
#include <limits>

#include "backend/gpu/array_reader.h"
#include "backend/gpu/dialect.h"
#include "backend/gpu/operations.h"

namespace kiln::detail::gpu {
namespace {

/// How a thread finds its elements of an array.
enum class Access : std::uint8_t { same, adjacent, vector, strided };

/// All elements are loaded before any is stored, so an output may be an input.
class ProgramWriter {
 public:
  ProgramWriter(Launch& launch, const BoundProgram& program, Stepping stepping, const Array* out)
      : launch_(launch), program_(program), stepping_(stepping), arrays_(program.inputs) {
    for (const SideOutput& side : program.side_outputs) {
      arrays_.push_back({side.memory, row_major(program.shape), program.code[side.instruction].dtype});
    }
    if (out != nullptr) arrays_.push_back(*out);
    layouts_.reserve(arrays_.size());
    for (const Array& array : arrays_) layouts_.push_back(array.layout);
    if (!layouts_.empty()) coalesce_together(layouts_, 1);
  }

  void write() {
    launch_.define("T", type_name(program_.dtype())).define("WIDTH", stepping_.width);
    launch_.define("EACH", "UNROLLED for (int j = 0; j < WIDTH; ++j)");
    find_positions();
    for (std::size_t i = 0; i < program_.code.size(); ++i) write_instruction(i);
    std::size_t array = program_.inputs.size();
    for (const SideOutput& side : program_.side_outputs) write_store(array++, side.instruction);
    if (array < arrays_.size()) write_store(array, program_.code.size() - 1);
    launch_.header("#define result v{}", program_.code.size() - 1).define("EVALUATE", code_);
  }

 private:
  template <class... Values>
  void add(fmt::format_string<Values...> format, Values&&... values) {
    fmt::format_to(std::back_inserter(code_), format, std::forward<Values>(values)...);
  }

  Access access_to(std::size_t index) const {
    const Array& array = arrays_[index];
    if (array.layout.is_contiguous()) {
      const auto bytes = static_cast<std::uintptr_t>(stepping_.width * element_size(array.dtype));
      const bool is_aligned = stepping_.is_aligned && reinterpret_cast<std::uintptr_t>(first_of(array)) % bytes == 0;
      return stepping_.width > 1 && is_aligned && array.dtype != DType::qfloat ? Access::vector : Access::adjacent;
    }
    return array.layout.distinct_count() == 1 ? Access::same : Access::strided;
  }

  /// One division for each axis finds a thread's first indices, and counting up gives the others.
  void find_positions() {
    PoolVector<std::size_t> strided;
    for (std::size_t i = 0; i < arrays_.size(); ++i) {
      if (access_to(i) == Access::strided) strided.push_back(i);
    }
    if (strided.empty()) return;
    const Shape& shape = layouts_[0].shape;
    const bool is_short = count_of(shape) <= std::numeric_limits<std::int32_t>::max();
    launch_.define("RANK", shape.rank()).define("INDEX", is_short ? "u32" : "u64").integers("sizes", shape);
    add("INDEX index[RANK]; INDEX rest = (INDEX)at; "
        "UNROLLED for (int a = RANK - 1; a > 0; --a) {{ index[a] = rest % (INDEX)sizes[a]; rest /= (INDEX)sizes[a]; }} "
        "index[0] = rest; ");
    for (const std::size_t i : strided) {
      launch_.integers(fmt::format("strides{}", i), layouts_[i].strides);
      add("i64 position{}[WIDTH]; ", i);
    }
    add("EACH {{ ");
    for (const std::size_t i : strided) {
      add("position{0}[j] = 0; UNROLLED for (int a = 0; a < RANK; ++a) position{0}[j] += (i64)index[a] * "
          "strides{0}[a]; ",
          i);
    }
    add("int carry = j + 1 < valid; UNROLLED for (int a = RANK - 1; a >= 0; --a) {{ "
        "index[a] += carry; carry = a > 0 && index[a] == (INDEX)sizes[a]; if (carry) index[a] = 0; }} }} ");
  }

  /// That of element `j`, or of the last valid one.
  std::string position_in(std::size_t index) const {
    if (access_to(index) == Access::strided) return fmt::format("position{}[j]", index);
    return access_to(index) == Access::same ? "0" : "at + MIN(j, valid - 1)";
  }

  void declare_vector(std::size_t index) {
    const DType dtype = arrays_[index].dtype;
    launch_.header("typedef struct ALIGNED({}) {{ {} lanes[WIDTH]; }} Vector{};", stepping_.width * element_size(dtype),
                   type_name(dtype), index);
  }

  void write_load(std::size_t value, std::size_t index) {
    declare_reader(launch_, fmt::format("read{}", index), arrays_[index], program_.code[value].dtype);
    if (access_to(index) == Access::vector) {
      declare_vector(index);
      add("if (valid == WIDTH) {{ const Vector{1} all = *(const GLOBAL Vector{1}*)(read{1}_first + at); "
          "EACH v{0}[j] = all.lanes[j]; }} else ",
          value, index);
    }
    add("{{ EACH v{}[j] = read{}({}); }} ", value, index, position_in(index));
  }

  void write_store(std::size_t index, std::size_t value) {
    launch_.pointer(type_name(arrays_[index].dtype), fmt::format("out{}", index), first_of(arrays_[index]));
    if (access_to(index) == Access::vector) {
      declare_vector(index);
      add("if (valid == WIDTH) {{ Vector{1} all; EACH all.lanes[j] = v{0}[j]; *(GLOBAL Vector{1}*)(out{1} + at) = all; "
          "}} else ",
          value, index);
    }
    add("{{ EACH if (j < valid) out{}[{}] = v{}[j]; }} ", index, position_in(index), value);
  }

  void write_instruction(std::size_t value) {
    const Instruction& instruction = program_.code[value];
    const char* type = type_name(instruction.dtype);
    add("{} v{}[WIDTH]; ", type, value);
    if (instruction.op == Op::load) return write_load(value, instruction.operands[0]);
    if (instruction.op == Op::constant) {
      launch_.element(instruction.dtype, fmt::format("scalar{}", value), instruction.constant);
      return add("EACH v{0}[j] = scalar{0}; ", value);
    }
    const auto count = static_cast<std::size_t>(arity(instruction.op));
    std::array<std::string, 3> names;
    for (std::size_t k = 0; k < count; ++k) names[k] = fmt::format("v{}[j]", instruction.operands[k]);
    const DType dtype = program_.code[instruction.operands[count - 1]].dtype;
    if (const std::string_view functions = functions_for(instruction.op, dtype); !functions.empty()) {
      launch_.header("{}", functions);
    }
    add("EACH v{}[j] = ({})({}); ", value, type,
        instruction.op == Op::cast ? cast_text(dtype, instruction.dtype, names[0])
                                   : operation_text(instruction.op, dtype, names[0], names[1], names[2]));
  }

  Launch& launch_;
  const BoundProgram& program_;
  Stepping stepping_;
  /// The inputs, the side outputs, and the result.
  PoolVector<Array> arrays_;
  PoolVector<Layout> layouts_;
  std::string code_;
};

}  // namespace

void declare_program(Launch& launch, const BoundProgram& program, Stepping stepping, const Array* out) {
  ProgramWriter(launch, program, stepping, out).write();
}

}  // namespace kiln::detail::gpu
