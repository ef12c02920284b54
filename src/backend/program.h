// A fused element-wise computation, in the form that every back end compiles and runs.
//
// A `Program` is only the code, so a back end can compile it once and find the result again by its hash. A
// `BoundProgram` adds what changes from launch to launch: the shape, the arrays and the scalars.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>

#include "backend/op_info.h"
#include "core/dtype/dtype.h"
#include "core/memory/allocator.h"
#include "core/shape/layout.h"

namespace kiln::detail {

class Packings;
struct QuantizationParameters;

/// Elements in a device's memory.
struct Array {
  std::byte* memory = nullptr;
  Layout layout;
  DType dtype = DType::f32;
  /// Set if the dtype is qfloat. No program writes such an array, and only a GPU's own programs read one.
  const QuantizationParameters* quantization = nullptr;
  /// Set for an operand of a product if its memory cannot change unnoticed, so that a packed form of it may be kept.
  Packings* packings = nullptr;
};

/// The index of an instruction in its program, which also names the value that the instruction computes.
using ValueId = std::uint16_t;

/// One operation of a program, on the values of earlier instructions.
struct Instruction {
  Op op;
  /// The dtype of the result, which for a load is that of its input. The operands have the same dtype, except for those
  /// of a cast or a comparison, and the condition of `where`. f16 and bf16 are only loaded, selected, and cast to and
  /// from f32.
  DType dtype;
  /// A load has the index of its input here, and a constant that of its scalar. Unused operands are zero.
  std::array<ValueId, 3> operands = {};

  friend bool operator==(const Instruction&, const Instruction&) = default;
};

/// No program has more inputs and scalars than this, so a back end can keep its state in fixed arrays.
inline constexpr int max_program_leaves = 320;

/// Nor has it more side outputs, or more values that are needed at one time.
inline constexpr int max_side_outputs = 128;

/// The code that computes one element, which is the value of the last instruction. Each instruction rounds once, to its
/// dtype. A program holds no shape, address or scalar, so two launches that differ only in those have equal programs.
struct Program {
  std::size_t size() const { return instructions.size(); }
  const Instruction& operator[](std::size_t value) const { return instructions[value]; }
  DType dtype() const { return instructions.back().dtype; }

  /// Prints one instruction on each line, such as `%2 = multiply %0, %1 : f32`.
  std::string to_string() const;

  /// Eight hexadecimal digits of the hash, by which traces and listings call the program.
  std::string name() const;

  std::uint64_t hash() const;
  friend bool operator==(const Program&, const Program&) = default;

  PoolVector<Instruction> instructions;
  /// The intermediate values that are also written to memory. None of them is a load or a constant.
  PoolVector<ValueId> side_outputs;
};

/// Mixes `word` into `hash`. The high bits of the result are the best mixed.
constexpr std::uint64_t combine_hash(std::uint64_t hash, std::uint64_t word) {
  return (hash ^ (hash >> 32) ^ word) * 0x9E3779B97F4A7C15;
}

/// A program with the arguments of one launch. It is evaluated at every index of `shape`.
struct BoundProgram {
  /// Starts a program without instructions.
  explicit BoundProgram(const Shape& its_shape) : shape(its_shape) {}

  /// The program whose values are the elements of `input`, which is not quantized.
  static BoundProgram identity(const Array& input);

  DType dtype() const { return code.dtype(); }

  /// These three append an instruction and return its value.
  ValueId emit(const Instruction& instruction);
  /// `loaded` is the dtype of `input`. For a quantized input it is f32 to load the values, or i8 to load the codes.
  ValueId load(const Array& input, DType loaded);
  ValueId constant(const Bits& scalar, DType scalar_dtype);

  /// Also writes `value` to row-major `memory`. That may be the memory of an input which no later instruction reads.
  void add_side_output(ValueId value, std::byte* memory) {
    code.side_outputs.push_back(value);
    side_memory.push_back(memory);
  }
  /// The array that receives `code.side_outputs[index]`.
  Array side_output(std::size_t index) const {
    return {side_memory[index], row_major(shape), code[code.side_outputs[index]].dtype};
  }

  Program code;
  /// The shape of every input. It has at least one element.
  Shape shape;
  PoolVector<Array> inputs;
  PoolVector<Bits> scalars;
  PoolVector<std::byte*> side_memory;
};

}  // namespace kiln::detail
