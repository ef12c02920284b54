// The fusion layer as operations see it. It defines tensors whose elements are computed later, or at once where that is
// cheaper or safer. Work passes through four stages:
//
//   record    record.cpp       Each operation becomes an `Expression`, a node in a graph of pending work.
//   lower     lowering.cpp     When a value is needed, its part of that graph becomes a `Pipeline` of programs. There
//                              is one for each reduction, and often only one in all.
//   compile   the back end     Each `Program` becomes a CPU loop or a GPU kernel, unless it is in the back end's cache.
//   run       evaluation.cpp   The outputs get their memory, the back end is launched, and their blocks become ready.
//
// Callers have checked all arguments. Nothing here records a gradient, and only products and copies take a quantized
// tensor.
#pragma once

#include <span>

#include "backend/backend.h"
#include "backend/program.h"
#include "core/tensor/view.h"
#include "kiln/detail/operand.h"

namespace kiln::detail::fusion {

/// An element-wise operation, its dtypes, and the shape to which its operands broadcast.
struct Signature {
  Op op;
  /// The operation computes in this dtype. All operands except the condition of `where` are converted to it.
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

/// Converts `x`, which is not empty, to `dtype` and reduces it over `axes`, as `Backend::reduce` does. The result lacks
/// those axes.
AnyTensor reduced(ReduceOp reduction, const AnyTensor& x, const Axes& axes, DType dtype);

/// A row-major tensor with uninitialized memory, for the caller to fill.
AnyTensor allocated(const Shape& shape, DType dtype, Device device);

/// Values of the random stream from `start` on. They are drawn when they are first needed, so weights that are replaced
/// before that cost nothing.
AnyTensor drawn(Distribution distribution, const Generator::State& start, const Shape& shape, DType dtype,
                Device device);

/// Whether `x` is pending, and made of constants, draws that have not run, and inputs of negligible size. Leaving it
/// pending cannot come to cost more than twice its size.
bool takes_no_memory(const AnyTensor& x);

/// Says that `x` will be read again, so that the first pass to compute it also writes it out.
void keep(const AnyTensor& x);

/// Returns a view of `x` whose memory stays in place while a kernel reads it. Other threads may write the rest of its
/// storage and move that to a new block meanwhile, so a view of a part is given a storage of its own, over the same
/// memory.
AnyTensor stable_view(const AnyTensor& x);

/// Evaluates `x`, and returns an array that is valid while `x` lives. `x` must be the caller's own tensor, or come from
/// `stable_view`.
Array array_of(const AnyTensor& x);

/// An independent row-major tensor with the elements and quantization of `x`.
AnyTensor copy(const AnyTensor& x);

/// Like `copy`, but the result may have any layout, which often saves the copy. It counts as one more reader of `x`.
AnyTensor snapshot(const AnyTensor& x);

/// Whether `view` reads so little of its block that a copy of the block would cost far more than the read.
bool is_small_part(const View& view);

/// The block of `view`, and whether a pending result may keep it.
Contents contents_of(const View& view);

/// The block of `view`, for a reader that is done before the call returns.
Ref<Block> contents_for_call(const View& view);

/// Writes `value`, broadcast and converted, to the elements of `x`, which do not overlap each other.
void write(const AnyTensor& x, const Operand& value);

/// Gives the storage of `x` a block that nothing else holds, so that it can be written in place.
Pin pin_for_writing(const AnyTensor& x);

/// Whether `x` is whole, and nothing but its storage can reach its memory. If so, the caller may write that
/// memory without a `Pin`, and whatever was packed from it is dropped.
bool may_overwrite(const AnyTensor& x);

/// Converts `source` and writes it to `out`, which is on the same device and does not overlap it.
void store(const AnyTensor& source, const Array& out);

}  // namespace kiln::detail::fusion
