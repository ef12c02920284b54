// The operations gather, take, embedding, scatter and index_add.
//
// Each operation here turns its indices into a `Selection`, and gathers or scatters by that.
#include "ops/indexing/indexing.h"

#include <algorithm>
#include <functional>

#include "autodiff/graph.h"
#include "fusion/fusion.h"
#include "ops/checks.h"
#include "ops/indexing/selection.h"
#include "ops/operators.h"

namespace kiln::detail {
namespace {

/// Converts indices to i64 without writing out the axes along which they are broadcast.
AnyTensor as_i64_indices(const AnyTensor& indices) {
  return indices.dtype() == DType::i64 ? indices : without_repeats(indices).to(DType::i64).expand(indices.shape());
}

/// A caller's indices along one axis of a tensor. The back end checks them as it uses them, which saves a pass.
class AxisIndices {
 public:
  AxisIndices(const char* operation, const AnyTensor& x, std::int64_t axis, const AnyTensor& indices, bool from_end)
      : operation_(operation),
        shape_(x.shape()),
        axis_(checked_axis(operation, axis, shape_)),
        indices_(indices),
        from_end_(from_end) {}

  /// One element for each index, as `gather` has it.
  Selection of_elements() const {
    if (indices_.rank() != shape_.rank()) {
      fail<ShapeError>("{}: indices {} into {}: the ranks differ", operation_, indices_.shape(), shape_);
    }
    for (int other = 0; other < shape_.rank(); ++other) {
      if (other != axis_ && indices_.dim(other) > shape_[other]) {
        fail<ShapeError>("{}: indices {} into {} along axis {}: they are larger on axis {}", operation_,
                         indices_.shape(), shape_, axis_, other);
      }
    }
    return selection(as_i64_indices(indices_));
  }

  /// One slice for each index, as `take` has it, but with the axes of the indices merged.
  Selection of_slices() const {
    Shape column = shape_;
    std::fill(column.begin(), column.end(), 1);
    Shape slices = shape_;
    column[axis_] = slices[axis_] = indices_.size();
    checked_count(operation_, slices);
    return selection(as_i64_indices(indices_).reshape(column).expand(slices));
  }

  /// The shape of those slices with the axes of the indices apart.
  Shape shape_of_slices() const {
    if (shape_.rank() - 1 + indices_.rank() > max_rank) {
      fail<ShapeError>("{}: indices {} into {}: a tensor has at most {} axes", operation_, indices_.shape(), shape_,
                       max_rank);
    }
    Shape slices;
    for (int axis = 0; axis < shape_.rank(); ++axis) {
      for (const std::int64_t size : axis == axis_ ? indices_.shape() : Shape{shape_[axis]}) slices.push_back(size);
    }
    checked_count(operation_, slices);
    return slices;
  }

  /// `result`, unless the back end met a bad index. It meets none if nothing is selected, so then they are checked
  /// here.
  AnyTensor verified(AnyTensor result, const Selection& used) const {
    if (!result.has_value() || used.indices.size() == 0)
      checked_indices(operation_, indices_, shape_, axis_, from_end_);
    return result;
  }

  /// `try_scatter` with the indices verified. What is changed in place must not meet a bad one halfway, but a GPU
  /// reports that only later, and is not waited for.
  AnyTensor scatter(std::optional<Op> combine, const AnyTensor& x, const Selection& used, const AnyTensor& values,
                    Destination destination) const {
    if (destination == Destination::in_place && x.device() == Device::cpu()) {
      checked_indices(operation_, indices_, shape_, axis_, from_end_);
    }
    return verified(try_scatter(combine, plain(x), used, values, destination), used);
  }

 private:
  Selection selection(AnyTensor indices) const {
    // A huge u64 has become negative, and must not pass for counting from the end.
    return {std::move(indices), axis_, from_end_ && indices_.dtype() != DType::u64};
  }

  const char* operation_;
  Shape shape_;
  int axis_;
  const AnyTensor& indices_;
  bool from_end_;
};

AnyTensor taken(const AnyTensor& x, const AxisIndices& indices) {
  const Shape shape = indices.shape_of_slices();
  const Selection selection = indices.of_slices();
  return indices.verified(try_gather(x, selection), selection).reshape(shape);
}

/// `values` in the dtype of `x`, as a tensor of `shape` if it is a number.
AnyTensor scattered_values(const char* operation, const AnyTensor& x, const Operand& values, const Shape& shape) {
  check_storable(operation, x, values);
  const DType dtype = plain_dtype(x.dtype());
  return values.tensor != nullptr ? in_dtype(*values.tensor, dtype)
                                  : fusion::converted(values, {}, dtype, x.device()).expand(shape);
}

/// The table of an embedding, through which no gradient reaches one row.
AnyTensor with_frozen_row(const AnyTensor& weight, std::int64_t row) {
  const Layout part = {{weight.dim(1)}, {1}, row * weight.dim(1)};
  return record(with_layout(weight, view_of(weight).layout), {&weight}, Keeps::nothing, [part](const Backward& step) {
    if (is_tracked(step.gradient)) return overwritten(step.gradient, part, 0);
    // It comes straight from the gather's rule and has no other holder, so it need not be copied.
    fusion::write(with_layout(step.gradient, part), 0);
    return step.gradient;
  });
}

}  // namespace

AnyTensor checked_indices(const char* operation, const AnyTensor& indices, const Shape& shape, int axis,
                          bool from_end) {
  AnyTensor wide = as_i64_indices(indices);
  if (indices.size() == 0) return wide;
  // Counted from the lowest that is allowed, and without a sign, every bad index is too large. So one pass finds out.
  const std::int64_t lowest = from_end && !is_unsigned(indices.dtype()) ? -shape[axis] : 0;
  const AnyTensor distinct = without_repeats(wide);
  const AnyTensor distances = (lowest < 0 ? distinct - lowest : distinct).to(DType::u64);
  if (reduce_all(ReduceOp::max, distances).item<std::uint64_t>() <
      static_cast<std::uint64_t>(shape[axis]) + static_cast<std::uint64_t>(-lowest))
    return wide;
  const Scalar smallest = scalar_of(reduce_all(ReduceOp::min, without_repeats(indices)));
  throw_bad_index(
      operation,
      smallest.as<std::int64_t>() < lowest ? smallest : scalar_of(reduce_all(ReduceOp::max, without_repeats(indices))),
      shape, axis);
}

void check_storable(const char* operation, const AnyTensor& x, const Operand& values) {
  if (values.tensor == nullptr) return check_holds(operation, plain_dtype(x.dtype()), values.scalar);
  if (values.tensor->kind() != x.kind() && (x.kind() != Complex || values.tensor->kind() != Float)) {
    fail<TypeError>("{}: {} into {}: the kinds differ; convert the values with to", operation, values.tensor->dtype(),
                    x.dtype());
  }
}

Destination destination_for(const AnyTensor& x, const AnyTensor* indices, const Operand& values) {
  const bool is_only_handle =
      view_of(x).unique() && view_of(x).storage->unique() && indices != &x && values.tensor != &x;
  if (!is_only_handle) return Destination::new_memory;
  for (const AnyTensor* operand : {indices, values.tensor}) {
    if (operand != nullptr && !view_of(x).storage->is_sole_holder()) operand->eval();  // it may be the other holder
  }
  return fusion::may_overwrite(x) ? Destination::in_place : Destination::new_memory;
}

std::optional<Op> combining_op(const char* operation, ScatterMode mode, DType dtype) {
  if (mode == ScatterMode::max || mode == ScatterMode::min) checked_real(operation, dtype);
  switch (mode) {
    case ScatterMode::assign:
      return {};
    case ScatterMode::add:
      return Op::add;
    case ScatterMode::max:
      return Op::maximum;
    case ScatterMode::min:
      return Op::minimum;
  }
  fail<ValueError>("{}: {} is not a ScatterMode", operation, static_cast<int>(mode));
}

AnyTensor scattered_slices(const char* operation, const AnyTensor& x, const AnyTensor& indices, const Operand& values,
                           const Shape& shape) {
  if (values.tensor != nullptr && values.tensor->shape() != shape) {
    fail<ShapeError>("{}: values {} for indices {} into {}: they must be {}", operation, values.tensor->shape(),
                     indices.shape(), x.shape(), shape);
  }
  return scattered_values(operation, x, values, shape);
}

AnyTensor gather(const AnyTensor& x, std::int64_t axis, const AnyTensor& indices) {
  const AxisIndices along("gather", x, axis, indices, false);
  const Selection selection = along.of_elements();
  return along.verified(try_gather(x, selection), selection);
}

AnyTensor take(const AnyTensor& x, std::int64_t axis, const AnyTensor& indices) {
  return taken(x, AxisIndices("take", x, axis, indices, true));
}

AnyTensor embedding(const AnyTensor& indices, const AnyTensor& weight, const EmbeddingOptions& options) {
  if (weight.rank() != 2) fail<ShapeError>("embedding: the weight is {}, not [rows, features]", weight.shape());
  const AxisIndices rows("embedding", weight, 0, indices, false);
  if (!options.padding_index) return taken(weight, rows);
  const std::int64_t padding = checked_index("embedding", *options.padding_index, weight.shape(), 0);
  return taken(is_tracked(weight) ? with_frozen_row(weight, padding) : weight, rows);
}

AnyTensor scatter(AnyTensor&& x, std::int64_t axis, const AnyTensor& indices, const Operand& values,
                  const ScatterOptions& options) {
  const AxisIndices along("scatter", x, axis, indices, false);
  const Selection selection = along.of_elements();
  const Shape& shape = indices.shape();
  AnyTensor used = scattered_values("scatter", x, values, shape);
  if (used.rank() != shape.rank() || !std::equal(shape.begin(), shape.end(), used.shape().begin(), std::less_equal())) {
    fail<ShapeError>("scatter: values {} for indices {}: they must be as large on every axis", used.shape(), shape);
  }
  for (int other = 0; other < shape.rank(); ++other) {
    if (used.dim(other) > shape[other]) used = used.narrow(other, 0, shape[other]);
  }
  return in_place_of(x, along.scatter(combining_op("scatter", options.mode, x.dtype()), x, selection, used,
                                      destination_for(x, &indices, values)));
}

AnyTensor index_add(AnyTensor&& x, std::int64_t axis, const AnyTensor& indices, const Operand& values) {
  const AxisIndices along("index_add", x, axis, indices, false);
  const AnyTensor slices = scattered_slices("index_add", x, indices, values, along.shape_of_slices());
  const Selection selection = along.of_slices();
  return in_place_of(x, along.scatter(Op::add, x, selection, slices.reshape(selection.indices.shape()),
                                      destination_for(x, &indices, values)));
}

}  // namespace kiln::detail
