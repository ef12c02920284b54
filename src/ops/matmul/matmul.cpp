// `matmul` and `linear`: their checks, the choice of a kernel for each dtype, and their gradient rule.
#include "kiln/products.h"

#include <algorithm>
#include <utility>

#include "autodiff/graph.h"
#include "backend/backend.h"
#include "core/context.h"
#include "fusion/fusion.h"
#include "fusion/product.h"
#include "fusion/tiny.h"
#include "ops/checks.h"
#include "ops/complex/products.h"
#include "ops/operators.h"

namespace kiln {

FloatActivations::FloatActivations()
    : were_rounded_(std::exchange(detail::current_context.rounds_activations, false)) {}

FloatActivations::~FloatActivations() { detail::current_context.rounds_activations = were_rounded_; }

namespace detail {
namespace {

Shape without_last(const Shape& shape, int dropped) {
  Shape result;
  for (int axis = 0; axis < shape.rank() - dropped; ++axis) result.push_back(shape[axis]);
  return result;
}

Shape followed_by(Shape shape, std::initializer_list<std::int64_t> sizes) {
  for (const std::int64_t size : sizes) shape.push_back(size);
  return shape;
}

bool is_column_major(const AnyTensor& x) { return x.strides()[x.rank() - 2] == 1 && x.strides().back() != 1; }

/// `matmul(a, b)`, laid out column by column if asked. The gradient of a transposed weight is then row-major once it
/// has been transposed back.
AnyTensor matmul_as(bool column_major, const AnyTensor& a, const AnyTensor& b) {
  return column_major ? matmul(b.transpose(), a.transpose()).transpose() : matmul(a, b);
}

/// `x` with contiguous rows, and without pending work that could keep its products from fusing.
AnyTensor with_ready_rows(const AnyTensor& x) { return (x.strides().back() == 1 ? x : x.clone()).eval(); }

/// Whether a product of integers should run along the rows of `b`, rather than take dot products with its columns.
bool suits_rows(const AnyTensor& a, const AnyTensor& b) {
  return b.dim(-1) >= 16 && (b.strides().back() == 1 || a.dim(-2) >= 8);
}

/// Computes [..., m, k] times the transpose of [..., n, k], with equal batch axes, as multiplications that fuse into
/// their sum. The multiplications wrap around in the operands' dtype and the sum in 64 bits, which gives the same
/// result once it is narrowed.
AnyTensor integer_product(const AnyTensor& a, const AnyTensor& b) {
  const Shape shape = followed_by(without_last(a.shape(), 1), {b.dim(-2)});
  if (a.size() == 0 || b.size() == 0) return fusion::converted(0, shape, a.dtype(), a.device());
  if (a.rank() == max_rank) return integer_product(a.flatten(0, 1).eval(), b.flatten(0, 1).eval()).reshape(shape);

  const AnyTensor rows = a.unsqueeze(-2);
  const AnyTensor columns = b.unsqueeze(-3);
  // A reduction keeps partial sums for every 2,048 values, so a large result takes its depth in such pieces.
  const std::int64_t piece = std::max<std::int64_t>((std::int64_t{1} << 28) / count_of(shape), 2048);
  const Axes depth_axis = {-1};
  AnyTensor total;
  for (std::int64_t start = 0; start < a.dim(-1); start += piece) {
    const std::int64_t length = std::min(piece, a.dim(-1) - start);
    const AnyTensor sums =
        reduce(ReduceOp::sum, rows.narrow(-1, start, length) * columns.narrow(-1, start, length), &depth_axis, false);
    total = total.has_value() ? total + sums : sums;
    total.eval();
  }
  return in_dtype(total, a.dtype());
}

class QuantizedMatmulKernel final : public ProductKernel {
 public:
  void run(Backend& backend, const Array& x, const Array& weight, const BoundProgram* epilogue,
           const Array& out) const override {
    backend.quantized_matmul(x, weight, epilogue, out.memory);
  }
};

AnyTensor untracked_transpose(const AnyTensor& x) { return with_layout(x, permuted(view_of(x).layout, {1, 0})); }

/// The untracked product of two matrices in integer arithmetic. It has no value unless one of them is quantized in a
/// way that the device supports, and the other, which is then f32, may be rounded.
AnyTensor try_quantized_matmul(const AnyTensor& a, const AnyTensor& b) {
  const bool weight_is_first = a.dtype() == DType::qfloat;
  if (!weight_is_first && b.dtype() != DType::qfloat) return {};
  if (!current_context.rounds_activations || a.size() == 0 || b.size() == 0) return {};
  const AnyTensor x = weight_is_first ? untracked_transpose(b) : a;
  const AnyTensor weight = weight_is_first ? a : untracked_transpose(b);
  if (!has_kernel(x.device(), QuantizedMatmul{view_of(weight).layout, *view_of(weight).quantization})) return {};
  const AnyTensor product = fusion::product(
      make_ref<QuantizedMatmulKernel>(), x.strides()[1] == 1 ? x : fusion::copy(x), weight, {x.dim(0), weight.dim(0)});
  return weight_is_first ? fusion::copy(untracked_transpose(product)) : product;
}

/// The product of two quantized operands from the exact sums of their codes. It has no value unless they suit that.
AnyTensor try_int8_matmul(const AnyTensor& a, const AnyTensor& b) {
  if (b.rank() != 2 || a.size() == 0 || b.size() == 0 || a.device() != b.device()) return {};
  const AnyTensor weight = untracked_transpose(b);
  const View& columns = view_of(weight);
  if (!has_kernel(a.device(), QuantizedMatmul{columns.layout, *columns.quantization})) return {};
  const Shape leading = without_last(a.shape(), 1);
  const AnyTensor x = a.reshape({count_of(leading), a.dim(-1)});
  const View& rows = view_of(x);
  if (x.dtype() != DType::qfloat) return {};
  if (!has_exact_product(rows.layout, *rows.quantization, columns.layout, *columns.quantization)) return {};
  const auto multiply = [](const AnyTensor& left, const AnyTensor& right) {
    return fusion::product(make_ref<QuantizedMatmulKernel>(), left, right, {left.dim(0), right.dim(0)});
  };
  // The kernel has a lane for each column. Where most would be idle, the transposed product gives the same sums.
  constexpr std::int64_t few_columns = 8;
  const bool swaps = weight.dim(0) <= few_columns && x.dim(0) > 2 * few_columns && columns.quantization->count == 1;
  return (swaps ? fusion::copy(untracked_transpose(multiply(weight, x))) : multiply(x, weight))
      .reshape(followed_by(leading, {weight.dim(0)}));
}

/// Whether many tracked rows meet a large frozen weight, as in LoRA. Keeping the weight packed for the product and for
/// its gradient would triple its memory, and save a few hundredths of the time. Rounding it to bf16 costs more.
bool trains_through_frozen(const AnyTensor& x, const AnyTensor& weight) {
  constexpr std::int64_t many_rows = 128;
  constexpr std::int64_t large_weight = std::int64_t{1} << 16;
  return is_tracked(x) && !is_tracked(weight) && x.rank() == 2 && weight.rank() == 2 && x.dim(0) >= many_rows &&
         weight.size() >= large_weight && x.dtype() == weight.dtype() && !is_half(x.dtype()) && !is_column_major(x) &&
         current_context.precision == Precision::full;
}

AnyTensor product_with_frozen(const AnyTensor& x, const AnyTensor& weight) {
  const auto multiply = [](const AnyTensor& a, const AnyTensor& b) {
    return fusion::product(nullptr, a, b, {a.dim(0), b.dim(1)}, /*keeps_packings=*/false);
  };
  return record(multiply(x, weight), {&x}, Keeps::captures, [multiply, kept = saved(weight)](const Backward& step) {
    const AnyTensor back = kept.transpose();
    return is_tracked(step.gradient) ? matmul(step.gradient, back) : multiply(step.gradient, back);
  });
}

/// The product of operands that have one integer dtype, or dtypes that `Backend::matmul` takes. Each has at least two
/// axes, and their batch axes broadcast to `batch`.
AnyTensor batched_product(const AnyTensor& a, const AnyTensor& b, const Shape& batch) {
  const auto in_batch = [&](const AnyTensor& x) {
    if (batch.empty()) return x;
    return with_layout(x, broadcast(view_of(x).layout, followed_by(batch, {x.dim(-2), x.dim(-1)})));
  };
  if (a.kind() == Int && suits_rows(a, b)) {
    // The low bits of a product depend only on those of its operands.
    const DType wide = element_size(a.dtype()) == 8 ? DType::i64 : DType::i32;
    return in_dtype(fusion::product(in_batch(in_dtype(a, wide)), in_batch(with_ready_rows(in_dtype(b, wide)))),
                    a.dtype());
  }
  if (a.kind() == Int) return integer_product(in_batch(with_ready_rows(a)), in_batch(with_ready_rows(b.transpose())));
  if (trains_through_frozen(a, b)) return product_with_frozen(a, b);
  AnyTensor result = fusion::multiply_directly(a, b);
  if (!result.has_value() && batch.empty()) result = try_quantized_matmul(a, b);
  if (!result.has_value()) result = fusion::product(in_batch(a), in_batch(b));
  if (!is_tracked(a) && !is_tracked(b)) return result;
  return record(std::move(result), {&a, &b}, Keeps::captures,
                [left = is_tracked(b) ? saved(a) : AnyTensor(), right = is_tracked(a) ? saved(b) : AnyTensor(),
                 left_by_columns = is_column_major(a), right_by_columns = is_column_major(b)](const Backward& step) {
                  const ContextScope exact(current_context.rounds_activations, false);
                  return step.input == 0 ? matmul_as(left_by_columns, step.gradient, right.transpose())
                                         : matmul_as(right_by_columns, left.transpose(), step.gradient);
                });
}

/// `batched_product` for operands of any rank from 1.
AnyTensor product_of_any_ranks(const AnyTensor& a, const AnyTensor& b) {
  // The views that turn vectors into matrices cost more than a tiny product, and only a gradient needs them.
  if (!is_tracked(a) && !is_tracked(b)) {
    if (AnyTensor result = fusion::multiply_directly(a, b); result.has_value()) return result;
  }
  if (b.rank() == 1) return product_of_any_ranks(a, b.unsqueeze(1)).squeeze(-1);
  if (b.rank() == 2 && a.rank() != 2) {
    // One tall product packs b once, and has a gradient that needs no sum over the batch.
    const Shape leading = without_last(a.shape(), 1);
    return product_of_any_ranks(a.reshape({count_of(leading), a.dim(-1)}), b).reshape(followed_by(leading, {b.dim(1)}));
  }
  if (a.rank() == 1) return product_of_any_ranks(a.unsqueeze(0), b).squeeze(-2);

  const std::optional<Shape> batch = broadcast_shapes(without_last(a.shape(), 2), without_last(b.shape(), 2));
  if (!batch) fail<ShapeError>("matmul: {} x {}: the batch axes do not broadcast", a.shape(), b.shape());
  checked_count("matmul", followed_by(*batch, {a.dim(-2), b.dim(-1)}));
  return batched_product(a, b, *batch);
}

/// The product in the dtype in which `result` is computed, for operands whose inner sizes agree. Two of bf16 are read
/// as they are. So is one other operand that is narrower than f32: the quantized one, or else the larger.
AnyTensor wide_product(const AnyTensor& a, const AnyTensor& b, DType result) {
  if (is_complex(result)) {
    // A complex bias can be all that makes the result complex.
    return a.kind() == Complex || b.kind() == Complex ? complex_matmul(a, b, result)
                                                      : wide_product(a, b, real_dtype(result));
  }
  if (result == DType::bf16 && a.dtype() == result && b.dtype() == result) {
    const ContextScope rounded(current_context.precision, Precision::bf16);
    return product_of_any_ranks(a, b);
  }
  const DType dtype = arithmetic_dtype(result);
  if (view_of(a).dtype == dtype && view_of(b).dtype == dtype) return product_of_any_ranks(a, b);
  if (dtype != DType::f32) return product_of_any_ranks(in_dtype(a, dtype), in_dtype(b, dtype));
  if (a.dtype() == dtype || b.dtype() == dtype) return product_of_any_ranks(a, b);
  // What has been quantized once is not rounded again.
  const bool both_quantized = a.dtype() == DType::qfloat && b.dtype() == DType::qfloat;
  if (both_quantized) {
    if (AnyTensor exact = try_int8_matmul(a, b); exact.has_value()) return exact;
  }
  const ContextScope rounding(current_context.rounds_activations,
                              current_context.rounds_activations && !both_quantized);
  const bool keeps_a =
      both_quantized || (is_half(a.dtype()) && is_half(b.dtype())) ? a.size() > b.size() : a.dtype() == DType::qfloat;
  return keeps_a ? product_of_any_ranks(a, b.to(dtype)) : product_of_any_ranks(a.to(dtype), b);
}

/// `in_dtype` for a result, whose handle need not be copied.
AnyTensor narrowed(AnyTensor result, DType dtype) {
  if (view_of(result).dtype == dtype) return result;
  return result.to(dtype);
}

}  // namespace

AnyTensor matmul(const AnyTensor& a, const AnyTensor& b) {
  const Shape& left = view_of(a).layout.shape;
  const Shape& right = view_of(b).layout.shape;
  if (left.empty() || right.empty()) fail<ShapeError>("matmul: {} x {}: both need at least one axis", left, right);
  const std::int64_t depth = right[right.rank() == 1 ? 0 : -2];
  if (left.back() != depth) {
    fail<ShapeError>("matmul: {} x {}: inner sizes {} and {} differ", left, right, left.back(), depth);
  }
  const DType dtype = promoted_dtype("matmul", view_of(a).dtype, view_of(b).dtype);
  return narrowed(wide_product(a, b, dtype), dtype);
}

AnyTensor linear(const AnyTensor& x, const AnyTensor& weight, const AnyTensor* bias) {
  const Shape& input = view_of(x).layout.shape;
  const Shape& weights = view_of(weight).layout.shape;
  if (input.empty() || weights.rank() != 2) {
    fail<ShapeError>("linear: input {} and weight {}: they must be [..., in] and [out, in]", input, weights);
  }
  if (input.back() != weights[1]) {
    fail<ShapeError>("linear: input {} and weight {}, which is [out, in]: inner sizes {} and {} differ", input, weights,
                     input.back(), weights[1]);
  }
  Shape output = input;
  output.back() = weights[0];
  checked_count("linear", output);
  DType dtype = promoted_dtype("linear", view_of(x).dtype, view_of(weight).dtype);
  if (bias != nullptr && !bias->has_value()) bias = nullptr;
  if (bias != nullptr) {
    const Shape& biases = view_of(*bias).layout.shape;
    if (biases.rank() != 1 || biases[0] != weights[0]) {
      fail<ShapeError>("linear: weight {} and bias {}: the bias must be [{}]", weights, biases, weights[0]);
    }
    dtype = promoted_dtype("linear", dtype, view_of(*bias).dtype);
  }
  AnyTensor product = wide_product(x, weight.transpose(), dtype);
  return narrowed(bias != nullptr ? product + *bias : std::move(product), dtype);
}

}  // namespace detail
}  // namespace kiln
