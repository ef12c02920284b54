// The compiler's intermediate form: the body of a loop as operations on vectors, for any instruction set.
//
// A value has as many lanes as a register has of 32 bits, whatever its own type. So a value with lanes of 64 bits takes
// two registers, and elements narrower than 32 bits are widened as they are loaded. A mask is a value whose lanes are
// all ones or all zeros.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "kiln/dtype.h"

namespace kiln::detail::cpu::jit {

enum class Lane : std::uint8_t { f32, i32, f64, i64 };

constexpr bool is_wide(Lane lane) { return lane == Lane::f64 || lane == Lane::i64; }
constexpr bool is_float(Lane lane) { return lane == Lane::f32 || lane == Lane::f64; }

enum class VectorOp : std::uint8_t {
  // Values that do not change along a row. The immediate is the bits, the scalar's index, or the input's index.
  constant,
  scalar,
  repeated,

  // The immediate is the index of the loop's operand, and `stored` is the dtype of its elements. A load widens integers
  // by their sign, and f16 to f32. A store narrows f32 to f16, and integers that are not negative and fit.
  load,
  store,
  stream,
  /// Adds its operand to the row's partial sums.
  accumulate,

  // Floats and integers. 64-bit integers have only the first two.
  add,
  subtract,
  multiply,
  /// These two give the second operand on a tie, and if either is NaN.
  minimum,
  maximum,

  // Floats.
  divide,
  sqrt,
  /// The immediate is a `Rounding`.
  round,
  /// `a * b + c`, `a * b - c` and `c - a * b`, each rounded once.
  multiply_add,
  multiply_subtract,
  negated_multiply_add,

  // Comparisons give masks. Integers have only the first two, and are signed.
  equal,
  greater,
  greater_equal,
  not_equal,
  unordered,

  bit_and,
  bit_or,
  bit_xor,
  /// `~a & b`.
  bit_and_not,
  /// `a ? b : c`, where `a` is a mask.
  select,

  // Shifts by the second operand, or by the immediate if there is none. Only 32-bit lanes shift arithmetically. A count
  // beyond the width shifts out all bits.
  shift_left,
  shift_right,
  shift_right_arithmetic,
  /// The 64-bit product of the operands' low halves, which are unsigned.
  multiply_low_words,

  // Conversions. A float that is out of range truncates to the lowest i32.
  i32_to_f32,
  f32_to_i32,
  round_to_f16,
  f32_to_f64,
  i32_to_f64,
  sign_extend,
  zero_extend,
  f64_to_f32,
  f64_to_i32,
  low_words,

  /// `a`, unless a lane of the mask `b` is set. The immediate is then called as a `BlockKernel`, on memory that holds
  /// `a`, which it corrects, and with `c`, `d` and the mask as its operands.
  redo,

  // These appear only when the code is unrolled or given registers.
  /// Zeroes the lanes that are beyond the end of the row.
  zero_tail,
  move,
  spill,
};

enum class Rounding : std::uint8_t { nearest, down, up, towards_zero };

constexpr bool is_invariant(VectorOp op) { return op <= VectorOp::repeated; }
constexpr bool widens(VectorOp op) { return op >= VectorOp::f32_to_f64 && op <= VectorOp::zero_extend; }
constexpr bool narrows(VectorOp op) { return op >= VectorOp::f64_to_f32 && op <= VectorOp::low_words; }
constexpr bool is_fused(VectorOp op) { return op >= VectorOp::multiply_add && op <= VectorOp::negated_multiply_add; }

/// Whether the operation is there for its effect, and has no value.
constexpr bool is_effect(VectorOp op) {
  return (op >= VectorOp::store && op <= VectorOp::accumulate) || op == VectorOp::spill;
}

/// The index of a node, which also names its value.
using NodeId = std::int32_t;
inline constexpr NodeId no_node = -1;

struct Node {
  VectorOp op;
  /// The lanes of the result. For a comparison or an effect, those of the operands.
  Lane lane;
  std::array<NodeId, 4> operands = {no_node, no_node, no_node, no_node};
  std::uint64_t immediate = 0;
  DType stored = DType::f32;
  /// In unrolled code, which of the registers that a pass of the loop fills with this value it is. So its lowest bit
  /// tells the halves of a wide value apart.
  std::uint8_t part = 0;

  friend bool operator==(const Node&, const Node&) = default;
};

/// Nodes in the order of execution.
using VectorCode = std::vector<Node>;

/// Builds vector code, in which no computation appears twice.
class CodeBuilder {
 public:
  NodeId add(const Node& node);

  NodeId add(VectorOp op, Lane lane, NodeId a, NodeId b = no_node, NodeId c = no_node) {
    return add({op, lane, {a, b, c, no_node}});
  }
  NodeId with_immediate(VectorOp op, Lane lane, NodeId a, std::uint64_t immediate) {
    return add({op, lane, {a, no_node, no_node, no_node}, immediate});
  }

  /// A constant with the low bits of `bits` in each lane.
  NodeId constant(Lane lane, std::uint64_t bits);

  Lane lane_of(NodeId id) const { return nodes_[static_cast<std::size_t>(id)].lane; }
  VectorOp op_of(NodeId id) const { return nodes_[id].op; }
  std::size_t size() const { return nodes_.size(); }

  /// Returns the nodes that the effects depend on.
  VectorCode finish() const;

 private:
  VectorCode nodes_;
  /// A hash table whose buckets are chains through `next_in_bucket_`. Both hold a node's index plus one.
  std::array<NodeId, 256> buckets_ = {};
  std::vector<NodeId> next_in_bucket_;
};

}  // namespace kiln::detail::cpu::jit
