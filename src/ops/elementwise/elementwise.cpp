// What all element-wise operations share: broadcasting, promotion, the rules for scalars, and recording.
#include "ops/elementwise/elementwise.h"

#include <algorithm>
#include <array>
#include <optional>

#include "autodiff/graph.h"
#include "backend/op_info.h"
#include "core/same_device.h"
#include "fusion/fusion.h"
#include "fusion/tiny.h"
#include "kiln/arithmetic.h"
#include "ops/checks.h"
#include "ops/complex/arithmetic.h"
#include "ops/elementwise/derivatives.h"
#include "ops/elementwise/integer_comparison.h"
#include "ops/operators.h"

namespace kiln::detail {
namespace {

bool is_quantized(const Operand& operand) {
  return operand.tensor != nullptr && view_of(*operand.tensor).dtype == DType::qfloat;
}

/// Keeps the values of a quantized operand for the length of a call.
class PlainOperand {
 public:
  explicit PlainOperand(const Operand& operand) : operand_(operand) {
    if (!is_quantized(operand)) return;
    values_ = plain(*operand.tensor);
    operand_.tensor = &values_;
  }
  PlainOperand(const PlainOperand&) = delete;
  PlainOperand& operator=(const PlainOperand&) = delete;
  ~PlainOperand() = default;

  const Operand& get() const { return operand_; }

 private:
  AnyTensor values_;
  Operand operand_;
};

/// The shape that operands broadcast to. It is usually that of the first, which is then not copied.
class BroadcastShape {
 public:
  explicit BroadcastShape(const Shape& first) : shape_(&first) {}
  BroadcastShape(const BroadcastShape&) = delete;
  BroadcastShape& operator=(const BroadcastShape&) = delete;
  ~BroadcastShape() = default;

  void add(const char* operation, const Operand& operand) {
    if (operand.tensor == nullptr) return;
    const Shape& other = view_of(*operand.tensor).layout.shape;
    if (!broadcasts_to(other, *shape_)) shape_ = &grown_.emplace(checked_broadcast(operation, *shape_, other));
  }

  const Shape& get() const { return *shape_; }

 private:
  const Shape* shape_;
  std::optional<Shape> grown_;
};

/// The dtype that the tensors among `a` and `b` promote to. Of numbers, only a complex one changes it.
DType operand_dtype(const char* operation, const Operand& a, const Operand& b) {
  if (a.tensor == nullptr || b.tensor == nullptr) {
    const DType dtype = view_of(*(a.tensor != nullptr ? a : b).tensor).dtype;
    const Scalar& number = (a.tensor != nullptr ? b : a).scalar;
    if (number.kind() != Complex) return dtype;
    if (kind_of(dtype) != Float) check_kind_holds(operation, dtype, number);
    return complex_dtype(dtype);
  }
  const View& first = view_of(*a.tensor);
  const View& second = view_of(*b.tensor);
  check_same_device(operation, first.storage->device(), second.storage->device());
  return first.dtype == second.dtype ? first.dtype : promoted_dtype(operation, first.dtype, second.dtype);
}

void check_kind(Op op, DType dtype) {
  if (!takes(op, kind_of(dtype))) {
    if (takes(op, Float)) checked_real(name_of(op), dtype);
    fail<TypeError>("{}: it does not take {} tensors, such as this one of {}", name_of(op), kind_of(dtype), dtype);
  }
}

/// Runs a derivative with all its terms in `wide`, the dtype of the operation's arithmetic. In a narrower dtype, a
/// formula of several steps would round after each, and overflow early. A result that was not kept is computed again.
AnyTensor operand_gradient(Op op, DType wide, const AnyTensor& first, const AnyTensor& second, const Backward& step) {
  const Derivative& derivative = derivatives_of(op)[static_cast<std::size_t>(step.input)];
  if (derivative.needs == Derivative::nothing || op == Op::relu)
    return derivative.rule(step.gradient, {}, {}, step.result);
  const bool recomputes = (derivative.needs & Derivative::result) != 0 && !step.result.has_value();
  const auto term = [&](const AnyTensor& x, int which) {
    return x.has_value() && (recomputes || (derivative.needs & which) != 0) ? in_dtype(x, wide) : AnyTensor();
  };
  const AnyTensor a = term(first, Derivative::a);
  const AnyTensor b = term(second, Derivative::b);
  AnyTensor result = step.result;
  if (recomputes) result = b.has_value() ? binary(op, a, b) : unary(op, a);
  return derivative.rule(in_dtype(step.gradient, wide), a, b, result);
}

AnyTensor recorded(Op op, AnyTensor result, const Operand& a, const Operand& b) {
  if (result.kind() != Float) return result;
  const auto& [of_a, of_b] = derivatives_of(op);
  int needs = (is_tracked(a.tensor) ? of_a.needs : 0) | (is_tracked(b.tensor) ? of_b.needs : 0);
  // A result in f16 or bf16 has lost digits, and may have overflowed where its gradient does not. That of relu is
  // exact.
  if (is_half(result.dtype()) && (needs & Derivative::result) != 0 && op != Op::relu)
    needs = Derivative::a | (arity(op) == 2 ? Derivative::b : 0);
  const DType wide = arithmetic_dtype(result.dtype());
  const auto keep = [&](const Operand& operand, int which) -> AnyTensor {
    if ((needs & which) == 0) return {};
    if (operand.tensor != nullptr) return saved(*operand.tensor);
    return fusion::converted(operand, {}, wide, result.device());
  };
  auto rule = [op, wide, first = keep(a, Derivative::a), second = keep(b, Derivative::b)](const Backward& step) {
    return operand_gradient(op, wide, first, second, step);
  };
  const Keeps keeps = (needs & Derivative::result) != 0 ? Keeps::result : Keeps::captures;
  AnyTensor tracked = record(std::move(result), {a.tensor, b.tensor}, keeps, std::move(rule), Takes::unrounded);
  node_of(tracked)->set_op(op);
  return tracked;
}

AnyTensor compare_with_number(Op op, const AnyTensor& x, const Scalar& number) {
  const DType dtype = x.dtype();
  Scalar bound;
  if (kind_of(dtype) == Float) {
    bound = load_scalar(to_bits(number, dtype).bytes, dtype);
  } else {
    const IntegerComparison comparison = integer_comparison(op, dtype, number);
    if (comparison.answer) return fusion::converted(*comparison.answer, x.shape(), DType::boolean, x.device());
    bound = comparison.bound;
  }
  const std::array<Operand, 2> operands = {x, bound};
  return fusion::elementwise({op, arithmetic_dtype(dtype), DType::boolean, x.shape(), x.device()}, operands);
}

/// Sums, products and bits are right modulo the dtype's range whatever the scalar. Other results would just be wrong.
Scalar integer_operand(Op op, DType dtype, const Scalar& number, bool is_second) {
  const int side = compare_to_range(number, dtype);
  if (op == Op::pow && is_second && number.as<double>() < 0) {
    fail<ValueError>("pow: a tensor of {} has no negative powers, such as {}; convert it with to<Float>()", dtype,
                     number);
  }
  if ((op == Op::shift_left || op == Op::shift_right) && is_second && side != 0) return highest_value(dtype);
  if (op == Op::maximum && side < 0) return lowest_value(dtype);
  if (op == Op::minimum && side > 0) return highest_value(dtype);
  constexpr std::array modular = {Op::add, Op::subtract, Op::multiply, Op::bit_and, Op::bit_or, Op::bit_xor};
  if (std::find(modular.begin(), modular.end(), op) == modular.end()) check_holds(name_of(op), dtype, number);
  return number;
}

void check_divisor(const char* operation, const Operand& divisor) {
  const bool has_zero = divisor.tensor != nullptr ? !reduce_all(ReduceOp::all, *divisor.tensor).item<bool>()
                                                  : divisor.scalar.as<std::int64_t>() == 0;
  if (has_zero) fail<ValueError>("{}: integer division by zero", operation);
}

/// The commonest powers by exactly rounded operations, which are many times faster. No value for another exponent.
AnyTensor simple_power(const AnyTensor& x, double exponent) {
  if (exponent == 2) return square(x);
  if (exponent == 3 && !is_half(x.dtype())) return square(x) * x;
  if (exponent == -1) return 1 / x;
  if (exponent == 0.5) return sqrt(x);
  if (exponent == -0.5) return rsqrt(x);
  return {};
}

[[gnu::noinline]] AnyTensor checked_unary(Op op, const AnyTensor& x) {
  const View& view = view_of(x);
  const DType dtype = view.dtype;
  if (dtype == DType::qfloat) return unary(op, plain(x));
  check_kind(op, dtype);
  if (is_complex(dtype)) return complex_unary(op, x);
  const Operand operand = x;
  AnyTensor result = fusion::elementwise(
      {op, arithmetic_dtype(dtype), dtype, view.layout.shape, view.storage->device()}, {&operand, 1});
  if (!is_tracked(x)) return result;
  return recorded(op, std::move(result), operand, 0);
}

[[gnu::noinline]] AnyTensor checked_binary(Op op, const Operand& a, const Operand& b) {
  if (is_quantized(a) || is_quantized(b)) return binary(op, PlainOperand(a).get(), PlainOperand(b).get());
  const DType dtype = operand_dtype(name_of(op), a, b);
  check_kind(op, dtype);
  const AnyTensor& first = *(a.tensor != nullptr ? a : b).tensor;
  BroadcastShape shape(view_of(first).layout.shape);
  if (a.tensor != nullptr) shape.add(name_of(op), b);
  if (is_complex(dtype)) return complex_binary(op, a, b, dtype);

  std::array<Operand, 2> operands = {a, b};
  if (a.tensor == nullptr || b.tensor == nullptr) {
    Scalar& number = operands[a.tensor == nullptr ? 0 : 1].scalar;
    if (is_comparison(op)) return compare_with_number(a.tensor == nullptr ? mirrored(op) : op, first, number);
    check_kind_holds(name_of(op), dtype, number);
    if (kind_of(dtype) == Int) number = integer_operand(op, dtype, number, a.tensor != nullptr);
    if (op == Op::pow && a.tensor != nullptr) {
      if (AnyTensor power = simple_power(first, number.as<double>()); power.has_value()) return power;
    }
  }
  if (kind_of(dtype) == Int && (op == Op::divide || op == Op::remainder || op == Op::fmod) && count_of(shape.get()) > 0)
    check_divisor(name_of(op), b);

  const DType result_dtype = is_comparison(op) ? DType::boolean : dtype;
  AnyTensor result = fusion::elementwise(
      {op, arithmetic_dtype(dtype), result_dtype, shape.get(), view_of(first).storage->device()}, operands);
  if (!is_tracked(a.tensor) && !is_tracked(b.tensor)) return result;
  return recorded(op, std::move(result), a, b);
}

}  // namespace

DType checked_operands(const char* operation, std::initializer_list<Operand> operands) {
  std::optional<DType> dtype;
  const Shape no_axes;
  BroadcastShape shape(no_axes);
  for (const Operand& operand : operands) {
    if (operand.tensor == nullptr) continue;
    dtype = promoted_dtype(operation, dtype.value_or(operand.tensor->dtype()), operand.tensor->dtype());
    shape.add(operation, operand);
  }
  const bool has_complex_number =
      std::ranges::any_of(operands, [](const Operand& operand) { return operand.scalar.kind() == Complex; });
  const DType common = dtype.value_or(DType::f32);
  return has_complex_number && kind_of(common) == Float ? complex_dtype(common) : common;
}

AnyTensor unary(Op op, const AnyTensor& x) {
  if (fusion::is_tiny_float(view_of(x)) && takes(op, Float) && !is_tracked(x)) {
    if (AnyTensor result = fusion::apply_to_floats(op, x); result.has_value()) return result;
  }
  return checked_unary(op, x);
}

AnyTensor binary(Op op, const Operand& a, const Operand& b) {
  const View& first = view_of(*(a.tensor != nullptr ? a : b).tensor);
  if (fusion::is_tiny_float(first) && takes(op, Float) && op != Op::pow && !is_tracked(a.tensor) &&
      !is_tracked(b.tensor)) {
    if (AnyTensor result = fusion::apply_to_floats(op, a, b); result.has_value()) return result;
  }
  return checked_binary(op, a, b);
}

AnyTensor where(const AnyTensor& condition, const Operand& a, const Operand& b) {
  if (is_quantized(a) || is_quantized(b)) return where(condition, PlainOperand(a).get(), PlainOperand(b).get());
  const bool both_numbers = a.tensor == nullptr && b.tensor == nullptr;
  const DType dtype =
      both_numbers ? default_dtype(std::max(a.scalar.kind(), b.scalar.kind())) : operand_dtype("where", a, b);
  BroadcastShape shape(condition.shape());
  for (const Operand* choice : {&a, &b}) {
    if (choice->tensor == nullptr) check_holds("where", dtype, choice->scalar);
    shape.add("where", *choice);
  }
  const std::array<Operand, 3> operands = {condition, a, b};
  AnyTensor result = fusion::elementwise({Op::where, dtype, dtype, shape.get(), condition.device()}, operands);
  if (!is_tracked(a.tensor) && !is_tracked(b.tensor)) return result;
  auto rule = [chosen = saved(condition)](const Backward& step) {
    return step.input == 0 ? where(chosen, step.gradient, 0) : where(chosen, 0, step.gradient);
  };
  return record(std::move(result), {a.tensor, b.tensor}, Keeps::captures, std::move(rule), Takes::unrounded);
}

}  // namespace kiln::detail
