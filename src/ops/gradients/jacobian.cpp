// Jacobians and Hessians, one row or column at a time, and their products with vectors.
#include "kiln/jacobian.h"

#include <algorithm>

#include "core/fail.h"
#include "kiln/joining.h"
#include "ops/checks.h"
#include "ops/gradients/forward_mode.h"
#include "ops/gradients/linearization.h"
#include "ops/operators.h"

namespace kiln::detail {
namespace {

void check_not_complex(const char* operation, const char* role, const AnyTensor& x) {
  if (x.kind() != Complex) return;
  fail<TypeError>(
      "{}: {} is {}, and one matrix holds the derivatives only of real numbers; use as_real and as_complex, or jvp and "
      "vjp",
      operation, role, x.dtype());
}

Shape block_shape(const char* operation, const Shape& rows, const Shape& columns) {
  if (rows.rank() + columns.rank() > max_rank) {
    fail<ShapeError>("{}: {} by {} would have more than {} axes; flatten the input", operation, rows, columns,
                     max_rank);
  }
  Shape shape = rows;
  for (const std::int64_t size : columns) shape.push_back(size);
  checked_count(operation, shape);
  return shape;
}

/// Zeros like `x`, but for a one at a row-major position.
AnyTensor unit_vector_like(const AnyTensor& x, std::int64_t position) {
  AnyTensor unit = zeros_like(x);
  unit.flatten().slice(position).fill(1);
  return unit;
}

/// The Jacobian by each variable as [outputs, elements], from one pass for each column.
TensorList matrices_by_columns(Linearization& function) {
  ForwardMode forward(function);
  TensorList matrices;
  for (const AnyTensor& variable : function.variables()) {
    TensorList tangents(function.variables().size());
    TensorList columns;
    for (std::int64_t j = 0; j < variable.size(); ++j) {
      tangents[matrices.size()] = unit_vector_like(variable, j);
      columns.push_back(forward.push(tangents, function.is_differentiable()).flatten());
    }
    matrices.push_back(columns.empty() ? zeros_like(variable) : stack(columns, 1).to(variable.device()));
  }
  return matrices;
}

/// Whether forward mode finds each output's derivatives finite. The list is empty if that mode is not possible.
std::vector<bool> outputs_with_finite_slopes(Linearization& function) {
  const NoGrad untracked;
  Generator generator;
  TensorList tangents;
  for (const AnyTensor& variable : function.variables()) tangents.push_back(generic_vector(variable, generator));
  try {
    return is_finite(ForwardMode(function).push(tangents, false)).to_vector<bool>();
  } catch (const GradientError&) {
    return {};
  }
}

/// The same from one pass for each row.
TensorList matrices_by_rows(Linearization& function) {
  const auto count = static_cast<std::size_t>(function.value().size());
  PoolVector<TensorList> rows(function.variables().size(), TensorList(count));
  const auto compute_row = [&](std::size_t row, const Pullback::Amend* amend) {
    const AnyTensor seed = unit_vector_like(function.value(), static_cast<std::int64_t>(row));
    const TensorList gradients = function.pull(seed, function.is_differentiable(), amend);
    // Left pending, each row would keep the values that it is computed from.
    for (std::size_t i = 0; i < rows.size(); ++i) rows[i][row] = gradients[i].flatten().eval();
  };
  const auto stacked = [&] {
    TensorList matrices;
    for (const TensorList& own : rows) matrices.push_back(stack(own, 0));
    return matrices;
  };
  for (std::size_t row = 0; row < count; ++row) compute_row(row, nullptr);
  if (TensorList matrices = stacked(); std::ranges::none_of(matrices, holds_nan)) return matrices;

  // The zeros of a seed give NaN at an infinite slope of another output, which has no bearing on this row.
  const auto keep = &keeping_zeros;
  const Pullback::Amend amend = keep;
  const std::vector<bool> is_finite_row = outputs_with_finite_slopes(function);
  for (std::size_t row = 0; row < is_finite_row.size(); ++row) {
    if (is_finite_row[row]) compute_row(row, &amend);
  }
  return stacked();
}

TensorList jacobian_matrices(Linearization& function, JacobianMode mode) {
  const ContextScope recording(current_context.records_gradients, function.is_differentiable());
  if (mode == JacobianMode::forward) return matrices_by_columns(function);
  std::int64_t inputs = 0;
  for (const AnyTensor& variable : function.variables()) inputs += variable.size();
  // Near a tie reverse mode wins, since it needs no recorded pass and keeps the fused kernels of the gradient rules.
  if (mode == JacobianMode::automatic && function.value().size() > 2 * inputs) {
    try {
      return matrices_by_columns(function);
    } catch (const GradientError&) {
      return matrices_by_rows(function);
    }
  }
  return matrices_by_rows(function);
}

/// The Jacobian of a function whose result is empty is too, and takes no pass.
TensorList jacobian_blocks(Linearization& function, JacobianMode mode, const PoolVector<Shape>& shapes) {
  const bool is_empty = std::ranges::all_of(shapes, [](const Shape& shape) { return count_of(shape) == 0; });
  TensorList blocks = is_empty ? function.variables() : jacobian_matrices(function, mode);
  for (std::size_t i = 0; i < blocks.size(); ++i) {
    blocks[i] = is_empty ? full(function.operation(), shapes[i], 0, Float, {blocks[i].dtype(), blocks[i].device()})
                         : blocks[i].reshape(shapes[i]);
  }
  return blocks;
}

/// The elements of all `parts` along one axis, on the device of the first.
AnyTensor end_to_end(const TensorList& parts) {
  TensorList flat;
  for (const AnyTensor& part : parts) flat.push_back(part.flatten().to(parts[0].device()));
  return flat.size() == 1 ? flat[0] : cat(flat, 0);
}

/// The function that gives the gradients of `function` end to end, and leaves its result in `value`.
TensorFunction gradient_function(const char* operation, const TensorFunction& function, AnyTensor& value) {
  return TensorFunction([operation, &function, &value](const TensorList& inputs) {
    Linearization inner(operation, function, inputs);
    value = inner.value();
    if (value.kind() != Float)
      fail<TypeError>("{}: the function returns {}, but must be real; take its abs or real", operation, value.dtype());
    if (value.size() != 1) {
      fail<ShapeError>("{}: the function returns {}, but must return one element; reduce it with sum or mean",
                       operation, value.shape());
    }
    return end_to_end(inner.pull(ones_like(value), true));
  });
}

TensorList finished_gradients(const Linearization& function, TensorList gradients) {
  for (std::size_t i = 0; i < gradients.size(); ++i)
    gradients[i] = function.finished(gradients[i], function.variables()[i].dtype());
  return gradients;
}

TensorList checked_vectors(const char* operation, const char* role, const TensorList& vectors,
                           const TensorList& inputs) {
  TensorList checked;
  for (const AnyTensor& vector : vectors) {
    check_vector_for(operation, role, vector, "input", inputs[checked.size()]);
    checked.push_back(plain(vector));
  }
  return checked;
}

}  // namespace

TensorList jacobian(const TensorFunction& function, const TensorList& inputs, const JacobianOptions& options) {
  for (const AnyTensor& input : inputs) check_not_complex("jacobian", "an input", input);
  Linearization linear("jacobian", function, inputs);
  check_not_complex("jacobian", "the function's result", linear.value());
  PoolVector<Shape> shapes;
  for (const AnyTensor& input : inputs)
    shapes.push_back(block_shape("jacobian", linear.value().shape(), input.shape()));
  return finished_gradients(linear, jacobian_blocks(linear, options.mode, shapes));
}

TensorList hessian(const TensorFunction& function, const TensorList& inputs) {
  for (const AnyTensor& input : inputs) {
    check_not_complex("hessian", "an input", input);
    block_shape("hessian", input.shape(), input.shape());
  }
  AnyTensor value;
  Linearization linear("hessian", gradient_function("hessian", function, value), inputs);
  PoolVector<Shape> shapes;
  for (const AnyTensor& input : inputs) shapes.push_back({linear.value().size(), input.size()});
  const TensorList matrices = jacobian_blocks(linear, JacobianMode::reverse, shapes);
  TensorList blocks;
  std::int64_t start = 0;
  for (const AnyTensor& row : inputs) {
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const Shape shape = block_shape("hessian", row.shape(), inputs[i].shape());
      const AnyTensor block = matrices[i].narrow(0, start, row.size()).reshape(shape);
      blocks.push_back(linear.finished(block, linear.variables()[i].dtype()));
    }
    start += row.size();
  }
  return blocks;
}

ValueAndProduct<AnyTensor, AnyTensor> jvp(const TensorFunction& function, const TensorList& inputs,
                                          const TensorList& tangents) {
  const TensorList checked = checked_vectors("jvp", "tangent", tangents, inputs);
  Linearization linear("jvp", function, inputs, checked);
  const AnyTensor product = ForwardMode(linear).push(checked, linear.is_differentiable());
  const DType dtype = linear.value().dtype();
  return {linear.finished(linear.value(), dtype), linear.finished(product, dtype)};
}

ValueAndProduct<AnyTensor, TensorList> vjp(const TensorFunction& function, const TensorList& inputs,
                                           const AnyTensor& cotangent) {
  Linearization linear("vjp", function, inputs, {cotangent});
  check_vector_for("vjp", "cotangent", cotangent, "function's result", linear.value());
  return {linear.finished(linear.value(), linear.value().dtype()),
          finished_gradients(linear, linear.pull(plain(cotangent), linear.is_differentiable()))};
}

// The Hessian is symmetric, so the vector may just as well stand on its left.
ValueAndProduct<AnyTensor, TensorList> hvp(const TensorFunction& function, const TensorList& inputs,
                                           const TensorList& vectors) {
  const TensorList checked = checked_vectors("hvp", "vector", vectors, inputs);
  AnyTensor value;
  Linearization linear("hvp", gradient_function("hvp", function, value), inputs, checked);
  return {linear.finished(value, value.dtype()),
          finished_gradients(linear, linear.pull(end_to_end(checked), linear.is_differentiable()))};
}

}  // namespace kiln::detail
