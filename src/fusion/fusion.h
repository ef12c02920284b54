// The engine as operations see it: defining tensors whose elements are computed later, or at once where that is
// cheaper or safer. Arguments have been checked, nothing here is recorded, and only products and copies take a
// quantized tensor.
#pragma once

#include <span>

#include "backend/program.h"
#include "core/tensor/view.h"
#include "kiln/detail/operand.h"

namespace kiln::detail::fusion {

/// An element-wise operation's types and the shape to which its operands broadcast.
struct Signature {
  Op op;
  /// The operands, but for the condition of `where`, are converted to this, and the result from it to `dtype`.
  DType compute;
  DType dtype;
  const Shape& shape;
  Device device;
};

AnyTensor elementwise(const Signature& signature, std::span<const Operand> operands);

/// `source`, a tensor or a number, broadcast to `shape` and converted to `dtype`.
AnyTensor converted(const Operand& source, const Shape& shape, DType dtype, Device device);

/// [batch..., m, k] x [batch..., k, n], in dtypes that `Backend::matmul` takes.
AnyTensor product(const AnyTensor& a, const AnyTensor& b);

/// `Backend::reduce` over `axes`, which are dropped, of `x` converted to `dtype`. `x` is not empty.
AnyTensor reduced(ReduceOp reduction, const AnyTensor& x, const Axes& axes, DType dtype);

/// A row-major tensor, and its memory for the caller to fill.
AnyTensor allocated(const Shape& shape, DType dtype, Device device);

/// Says that `x` will be read again, so that the first pass to compute it also writes it out.
void keep(const AnyTensor& x);

/// `x` for a kernel that reads it during this call. Other threads may write the rest of its storage and move that to a
/// new block meanwhile, so a view of a part is given a storage of its own, over the same memory.
AnyTensor steady(const AnyTensor& x);

/// The elements of `x`, evaluated, for use while it lives. It is the caller's own tensor, or has been through `steady`.
Array array_of(const AnyTensor& x);

/// An independent row-major tensor with the elements and quantization of `x`.
AnyTensor copy(const AnyTensor& x);

/// The same in any layout, which saves a copy, for one more use later.
AnyTensor snapshot(const AnyTensor& x);

/// Whether `view` reads so little of its block that a copy of the block would cost far more than the read.
bool is_small_part(const View& view);

/// The block of `view`, for a result that would like to keep it.
Contents contents_of(const View& view);

/// The same for a reader that is done before the call returns.
Ref<Block> contents_for_call(const View& view);

/// Writes `value`, broadcast and converted, to the elements of `x`, which do not overlap each other.
void write(const AnyTensor& x, const Operand& value);

/// Makes the block of `x` its storage's own, for writing in place.
Pin pin_for_writing(const AnyTensor& x);

/// Whether `x` is whole, and nothing but its storage can reach its memory.
bool owns_its_memory(const AnyTensor& x);

/// Writes `source`, converted, to memory of its device that it does not overlap.
void store(const AnyTensor& source, const Array& out);

}  // namespace kiln::detail::fusion
