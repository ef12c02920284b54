// Tensors as plain loops over shared cells. A view lists the cell of each of its elements, so it needs no strides.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "fusion/property/scalar_model.h"
#include "kiln/any_tensor.h"

namespace kiln::test::model {

using Cells = std::vector<Cell>;
using detail::ReduceOp;

struct Array {
  DType dtype = DType::f32;
  Shape shape;
  std::shared_ptr<Cells> storage;
  /// Where each element is in `storage`, in row-major order.
  std::vector<std::uint32_t> indices;

  std::int64_t size() const { return static_cast<std::int64_t>(indices.size()); }
  Kind kind() const { return kind_of(dtype); }
};

/// The outcome of an operation, which the engine's must agree with.
struct Result {
  DType dtype;
  Shape shape;
  std::vector<Estimate> elements;
};

/// With storage of its own.
Array array_of(DType dtype, const Shape& shape, Cells cells);
Cells cells_of(const Array& x);
void write(const Array& x, const Cells& cells);

/// Whether two elements share a cell.
bool overlaps_itself(const Array& x);
bool is_contiguous(const Array& x);

Array permuted(const Array& x, const Axes& order);
/// `count` entries of one axis, `step` apart.
Array sliced(const Array& x, int axis, std::int64_t start, std::int64_t count, std::int64_t step);
Array unfolded(const Array& x, int axis, std::int64_t size, std::int64_t step);
Array expanded(const Array& x, const Shape& shape);
/// A view if some strides can describe it, else a copy.
Array reshaped(const Array& x, const Shape& shape);

/// Each size is the larger of the two. Whether they fit is for `broadcasts_to` to say.
Shape broadcast_shape(const Shape& a, const Shape& b);
bool broadcasts_to(const Shape& from, const Shape& to);

Result cast(const Array& x, DType dtype);
Result unary(Op op, const Array& x);
/// Of operands that are taken as `dtype`.
Result binary(Op op, DType dtype, const Array& a, const Array& b);
Result where(const Array& condition, const Array& a, const Array& b);
/// `axes` ascend.
Result reduce(ReduceOp reduction, const Array& x, const Axes& axes, bool keep);
/// [..., m, k] x [k, n].
Result matmul(const Array& a, const Array& b);
/// As it is once it has been written to a tensor of `dtype`, of the same kind.
Result stored_as(Result result, DType dtype);

/// Reads the engine's tensor.
Cells cells_of(const AnyTensor& x);
/// An evaluated tensor of the engine. `dtype` is not qfloat.
AnyTensor tensor_of(DType dtype, const Shape& shape, const Cells& cells);

/// Each throws `std::runtime_error`, naming the first difference.
void require_type(const AnyTensor& x, DType dtype, const Shape& shape);
void require_identical(const Cells& found, const Cells& expected, DType dtype);
void require_admitted(const Cells& found, const Result& expected);

}  // namespace kiln::test::model
