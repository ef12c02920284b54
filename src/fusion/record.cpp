// The first stage of fusion: recording each operation as an expression, and deciding whether to leave it pending.
#include "fusion/record.h"

#include <algorithm>

#include "backend/backend.h"
#include "core/same_device.h"
#include "fusion/complex.h"
#include "fusion/expression.h"
#include "fusion/fusion.h"
#include "fusion/limits.h"
#include "fusion/observer.h"
#include "fusion/retention.h"
#include "fusion/tiny.h"

namespace kiln::detail::fusion {
namespace {

/// A tiny result is computed at once, unless it follows a reduction of rows, and so may lead back to those rows.
bool is_worth_deferring(const Expression& expression) {
  const std::int64_t elements =
      expression.reduction ? expression.arguments[0].layout.count() : count_of(expression.shape);
  return !is_tiny(elements, expression.device) ||
         std::ranges::any_of(expression.operands(), [](const Argument& argument) {
           const Ref<const Expression> operand = argument.block ? pending_expression(*argument.block) : nullptr;
           return operand && operand->footprint.row_reduction_elements > 0;
         });
}

/// The pending operand with the most operations, among those that are far smaller than `expression`, or null.
Ref<Block> longest_small_operand(const Expression& expression) {
  Ref<Block> longest;
  int most_nodes = 0;
  const ExpressionGraph graph(expression.operands(), [&](Block* block) {
    const Ref<const Expression> operand = pending_expression(*block);
    if (!operand || count_of(operand->shape) > count_of(expression.shape) / small_part_divisor) return false;
    if (operand->footprint.nodes > most_nodes) {
      most_nodes = operand->footprint.nodes;
      longest = Ref<Block>(block);
    }
    return true;
  });
  return longest;
}

/// Measures `expression`, and returns whether it may stay pending. If it is too long, its small operands are evaluated
/// first, since it may be a large broadcast that a reduction is about to consume.
bool bring_within_limits(Expression& expression) {
  while (!measure_footprint(expression)) {
    const bool is_too_long = expression.footprint.nodes > max_expression_nodes;
    const Ref<Block> operand = is_too_long ? longest_small_operand(expression) : nullptr;
    if (!operand) return false;
    operand->data();
  }
  return true;
}

}  // namespace

Ref<Expression> new_expression(const Signature& signature) {
  auto expression = Ref<Expression>::adopt(new Expression);
  expression->op = signature.op;
  expression->compute = signature.compute;
  expression->dtype = signature.dtype;
  expression->shape = signature.shape;
  expression->device = signature.device;
  return expression;
}

AnyTensor defer_or_run(Ref<Expression> owned, bool may_defer) {
  Expression& expression = *owned;
  const std::int64_t bytes = bytes_for(expression.shape, expression.dtype);
  if (!(may_defer && is_worth_deferring(expression) && bring_within_limits(expression))) {
    return row_major_over(make_ref<Block>(expression.run(), expression.device), expression.shape, expression.dtype);
  }
  AnyTensor result =
      row_major_over(make_ref<Block>(std::move(owned), bytes, expression.device), expression.shape, expression.dtype);
  bound_retained_memory(view_of(result).block(), expression);
  return result;
}

AnyTensor allocated(const Shape& shape, DType dtype, Device device) {
  return row_major_over(make_ref<Block>(backend_for(device).allocate(bytes_for(shape, dtype)), device), shape, dtype);
}

AnyTensor elementwise(const Signature& signature, std::span<const Operand> operands) {
  if (is_complex(signature.dtype)) [[unlikely]] {
    return elementwise_by_parts(signature, operands);
  }
  const std::int64_t count = count_of(signature.shape);
  for (const Operand& operand : operands) {
    check_real(operand);
    if (operand.tensor == nullptr) continue;
    check_same_device("an element-wise operation", signature.device, view_of(*operand.tensor).storage->device());
    if (count > 0) note_read(*operand.tensor);
  }
  if (count == 0) return allocated(signature.shape, signature.dtype, signature.device);
  if (is_tiny(count, signature.device)) {
    if (AnyTensor result = apply_directly(signature, operands, count); result.has_value()) return result;
  }

  Ref<Expression> expression = new_expression(signature);
  bool may_defer = true;
  for (const Operand& operand : operands) {
    Argument& argument = expression->arguments[expression->argument_count++];
    if (operand.tensor == nullptr) {
      argument.dtype = signature.compute;
      argument.constant = to_bits(operand.scalar, signature.compute);
      continue;
    }
    const View& view = view_of(*operand.tensor);
    Contents contents = contents_of(view);
    // Copying an operand that is much smaller than the result is cheaper than giving up fusion.
    if (!contents.may_keep && count > tiny_elements && view.layout.distinct_count() <= count / small_part_divisor) {
      const ContextScope unobserved(current_context.observer, nullptr);
      const AnyTensor part = snapshot(*operand.tensor);
      argument =
          Argument::of(view_of(part), view_of(part).storage->block(), broadcast(view_of(part).layout, signature.shape));
      continue;
    }
    may_defer = may_defer && contents.may_keep;
    argument.block = std::move(contents.block);
    argument.dtype = view.dtype;
    argument.layout = view.layout;
    if (view.layout.shape != signature.shape) argument.layout = broadcast(view.layout, signature.shape);
    argument.block->add_use();
  }
  return defer_or_run(std::move(expression), may_defer);
}

AnyTensor converted(const Operand& source, const Shape& shape, DType dtype, Device device) {
  return elementwise({Op::cast, dtype, dtype, shape, device}, {&source, 1});
}

AnyTensor product(const AnyTensor& a, const AnyTensor& b) {
  Shape shape = a.shape();
  shape.back() = b.shape().back();
  if (a.size() == 0 || b.size() == 0) return converted(0, shape, arithmetic_dtype(a.dtype()), a.device());
  return product(nullptr, a, b, shape);
}

AnyTensor product(Ref<const ProductKernel> kernel, const AnyTensor& a, const AnyTensor& b, const Shape& shape,
                  bool keeps_packings) {
  check_same_device("matmul", a.device(), b.device());
  check_real(a);
  check_real(b);
  note_read(a);
  note_read(b);
  const DType dtype = arithmetic_dtype(a.dtype());
  Ref<Expression> expression = new_expression({Op::cast, dtype, dtype, shape, a.device()});
  expression->is_product = true;
  expression->kernel = std::move(kernel);
  expression->precision = current_context.precision;
  bool may_defer = true;
  for (const View* view : {&view_of(a), &view_of(b)}) {
    Contents contents = contents_of(*view);
    contents.block->data();
    may_defer = may_defer && contents.may_keep;
    expression->is_stable[expression->argument_count] = contents.may_keep && keeps_packings;
    expression->arguments[expression->argument_count++] = Argument::of(*view, std::move(contents.block), view->layout);
  }
  return defer_or_run(std::move(expression), may_defer);
}

void keep(const AnyTensor& x) { contents_for_call(view_of(x))->add_use(max_recomputations + 1); }

Array array_of(const AnyTensor& x) {
  note_read(x);
  const View& view = view_of(x);
  return {view.block().data(), view.layout, view.dtype, view.quantization.get()};
}

}  // namespace kiln::detail::fusion
