// The vector code of each element-wise operation. It gives the bits that the interpreter's block kernels give.
//
// A value is held in lanes of 32 or 64 bits. A narrower integer is extended by its sign, f16 and bf16 are held as the
// f32 of the same value, and a Bool is a mask of either width.
#pragma once

#include "backend/cpu/jit/vector_code.h"
#include "kiln/detail/op.h"

namespace kiln::detail::cpu::jit {

/// The lanes that hold a value of `dtype`.
Lane lane_of(DType dtype);

// `b` is `no_node` for an operation with one operand. A comparison gives a mask. Each returns `no_node` for an
// operation that it does not have.
NodeId float_operation(CodeBuilder& code, Op op, DType dtype, NodeId a, NodeId b);
NodeId integer_operation(CodeBuilder& code, Op op, DType dtype, NodeId a, NodeId b);

NodeId conversion(CodeBuilder& code, NodeId x, DType from, DType to);

/// Drops the bits of `x` that the integer `dtype` lacks, and extends the rest by their sign.
NodeId wrapped(CodeBuilder& code, NodeId x, DType dtype);

/// The mask `x` in lanes as wide as `lane`.
NodeId resized_mask(CodeBuilder& code, NodeId x, Lane lane);

/// The bits of an f32 after rounding it to bf16, whose low half is not yet cleared.
NodeId rounded_to_bf16(CodeBuilder& code, NodeId x);

/// The i64 with the value of `x`, which is a whole f64 of a magnitude below 2^51.
NodeId small_f64_to_i64(CodeBuilder& code, NodeId x);

}  // namespace kiln::detail::cpu::jit
