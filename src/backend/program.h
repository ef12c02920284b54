// A fused element-wise computation, in the form that every back end runs.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "backend/op_info.h"
#include "core/dtype/dtype.h"
#include "core/memory/allocator.h"
#include "core/shape/layout.h"

namespace kiln::detail {

struct QuantizationParameters;

/// Elements in a device's memory.
struct Array {
  std::byte* memory = nullptr;
  Layout layout;
  DType dtype = DType::f32;
  /// Set if the dtype is qfloat, which no program writes, and only those that a GPU makes for itself read.
  const QuantizationParameters* quantization = nullptr;
};

/// One value of a program, defined by earlier ones.
struct Instruction {
  Op op;
  /// Of the result. The operands have it too, but for a cast, a comparison and the condition of `where`. f16 and bf16
  /// are only loaded, selected, and cast to and from f32.
  DType dtype;
  /// Indices of instructions; for a load, of an input.
  std::array<std::uint16_t, 3> operands = {};
  Bits constant = {};
};

/// Row-major memory that receives the values of an instruction, not a load or a constant, along the way. It may be
/// that of an input which only that instruction and those before it read.
struct SideOutput {
  std::uint16_t instruction;
  std::byte* memory;
};

/// No program has more inputs and constants than this, so a back end can keep its state in fixed arrays.
inline constexpr int max_program_leaves = 320;

/// For every index of `shape`, the value of the last instruction. Each instruction rounds once, to its dtype.
struct BoundProgram {
  DType dtype() const { return code.back().dtype; }

  /// It has at least one element, and is the shape of every input.
  Shape shape;
  PoolVector<Array> inputs;
  PoolVector<Instruction> code;
  PoolVector<SideOutput> side_outputs = {};
};

}  // namespace kiln::detail
