// The reductions sum, mean, prod, max, min, any, all, argmax and argmin, with their gradients.
#include "kiln/reduction.h"

#include <algorithm>
#include <bit>

#include "autodiff/graph.h"
#include "backend/op_info.h"
#include "fusion/fusion.h"
#include "kiln/scan.h"
#include "ops/checks.h"
#include "ops/complex/parts.h"
#include "ops/operators.h"

namespace kiln::detail {
namespace {

/// The shapes that reducing some axes involves.
struct Reducing {
  Reducing(const Shape& input, const Axes& reduced) : axes(reduced), whole(input) {
    for (int axis = 0; axis < input.rank(); ++axis) {
      const bool is_reduced = std::find(axes.begin(), axes.end(), axis) != axes.end();
      kept.push_back(is_reduced ? 1 : input[axis]);
      if (is_reduced) {
        length *= input[axis];
      } else {
        dropped.push_back(input[axis]);
      }
    }
  }

  Axes axes;
  Shape whole;
  /// The result's shape with and without `keepdim`.
  Shape kept;
  Shape dropped;
  /// The number of elements behind each result.
  std::int64_t length = 1;
};

/// The dtype in which a back end reduces elements of `dtype`.
DType accumulator_dtype(ReduceOp reduction, DType dtype) {
  const bool adds_up = reduction == ReduceOp::sum || reduction == ReduceOp::prod;
  if (kind_of(dtype) == Float) return arithmetic_dtype(dtype);
  if (reduction == ReduceOp::max || reduction == ReduceOp::min) {
    if (element_size(dtype) == 1 && dtype != DType::i8) return dtype;
    if (element_size(dtype) < 4 || dtype == DType::i32) return DType::i32;
  }
  return dtype == DType::u64 || (dtype == DType::boolean && !adds_up) ? dtype : DType::i64;
}

DType result_dtype(ReduceOp reduction, DType dtype) {
  if (gives_indices(reduction)) return DType::i64;
  return kind_of(dtype) != Float && (reduction == ReduceOp::sum || reduction == ReduceOp::prod)
             ? accumulator_dtype(reduction, dtype)
             : dtype;
}

/// The untracked sum or mean of floats, in the dtype of arithmetic. Where the sum overflows, that of scaled values
/// takes its place. Scaling all sums would cost tiny values their digits. The CPU's kernel sees to that itself.
AnyTensor wide_sum_or_mean(ReduceOp reduction, const AnyTensor& x, const Reducing& reducing) {
  const DType dtype = arithmetic_dtype(x.dtype());
  if (x.size() > 0 && x.device() == Device::cpu()) return fusion::reduced(reduction, x, reducing.axes, dtype);
  const AnyTensor total = x.size() == 0 ? fusion::converted(0, reducing.dropped, dtype, x.device())
                                        : fusion::reduced(ReduceOp::sum, x, reducing.axes, dtype);
  AnyTensor result = reduction == ReduceOp::mean ? total / reducing.length : total;
  // A sum comes back into range only if a third term cancels, which is not worth a second pass over every sum on a GPU.
  if (reduction == ReduceOp::sum || x.size() == 0 || x.dtype() == DType::f16) return result;
  const NoGrad untracked;
  const double scale = 1 / static_cast<double>(std::bit_ceil(static_cast<std::uint64_t>(reducing.length)));
  const AnyTensor scaled = fusion::reduced(ReduceOp::sum, widened(x) * scale, reducing.axes, dtype);
  return where(is_finite(total), result, scaled / (static_cast<double>(reducing.length) * scale));
}

/// The untracked result without `keepdim`.
AnyTensor reduced(ReduceOp reduction, const AnyTensor& x, const Reducing& reducing) {
  const DType accumulator = accumulator_dtype(reduction, x.dtype());
  if (reduction == ReduceOp::mean || (reduction == ReduceOp::sum && x.kind() == Float)) {
    return in_dtype(wide_sum_or_mean(reduction, x, reducing), x.dtype());
  }
  const DType dtype = result_dtype(reduction, x.dtype());
  if (reduction == ReduceOp::any || reduction == ReduceOp::all) {
    if (x.size() == 0)
      return fusion::converted(reduction == ReduceOp::all, reducing.dropped, DType::boolean, x.device());
    return fusion::reduced(reduction == ReduceOp::any ? ReduceOp::max : ReduceOp::min, x, reducing.axes,
                           DType::boolean);
  }
  if (reducing.length == 0 && reduction != ReduceOp::sum && reduction != ReduceOp::prod) {
    fail<ShapeError>("{}: axes {} of {} have no elements to choose from", name_of(reduction), reducing.axes, x.shape());
  }
  if (x.size() == 0) return fusion::converted(reduction == ReduceOp::prod, reducing.dropped, dtype, x.device());
  return in_dtype(fusion::reduced(reduction, x, reducing.axes, accumulator), dtype);
}

/// The product of the other elements. It divides by none that is zero, and is itself differentiable at zeros.
AnyTensor product_of_others(const AnyTensor& x, const Axes& axes) {
  const AnyTensor is_zero = x == 0;
  const AnyTensor nonzero = where(is_zero, 1, x);
  const AnyTensor zero = where(is_zero, x, 0);
  const AnyTensor other_zeros = reduce_keeping(ReduceOp::sum, is_zero, axes) - is_zero.to(DType::i64);
  const AnyTensor without_zeros = reduce_keeping(ReduceOp::prod, nonzero, axes) / nonzero;
  // This is 0, even where the other factors overflow, but it has a slope.
  const AnyTensor with_one_zero =
      where(is_finite(without_zeros), without_zeros, 0) * (reduce_keeping(ReduceOp::sum, zero, axes) - zero);
  return where(other_zeros == 0, without_zeros, where(other_zeros == 1, with_one_zero, 0));
}

AnyTensor gradient_of(ReduceOp reduction, const AnyTensor& x, const Reducing& reducing, const Backward& step) {
  const AnyTensor gradient = step.gradient.reshape(reducing.kept);
  if (reduction == ReduceOp::sum) return gradient.expand(reducing.whole);
  if (reduction == ReduceOp::mean) return (widened(gradient) / reducing.length).expand(reducing.whole);
  if (reduction == ReduceOp::prod) return gradient * product_of_others(widened(x), reducing.axes);
  const AnyTensor chosen = (x == step.result.reshape(reducing.kept)) | is_nan(x);
  const AnyTensor ties = reduce_keeping(ReduceOp::sum, chosen, reducing.axes).to(arithmetic_dtype(x.dtype()));
  return where(chosen, gradient / ties, 0);
}

AnyTensor reduce_complex(ReduceOp reduction, const AnyTensor& z, const Reducing& reducing, bool keep) {
  const Axes* axes = &reducing.axes;
  if (reduction == ReduceOp::sum || reduction == ReduceOp::mean) {
    return on_each_part(z, [&](const AnyTensor& part) { return reduce(reduction, part, axes, keep); });
  }
  if (reduction == ReduceOp::any || reduction == ReduceOp::all) return reduce(reduction, z != 0, axes, keep);
  if (reduction != ReduceOp::prod) throw_needs_real(name_of(reduction), z.dtype());
  if (z.size() == 0) return reduce(ReduceOp::sum, z, axes, keep) + 1;
  Axes order = all_axes(z.rank());
  std::stable_partition(order.begin(), order.end(),
                        [&](std::int64_t axis) { return std::ranges::count(*axes, axis) == 0; });
  const AnyTensor running = cumprod(z.permute(order).reshape({-1, reducing.length}), 1);
  return running.narrow(1, -1, 1).reshape(keep ? reducing.kept : reducing.dropped).clone();
}

}  // namespace

AnyTensor reduce(ReduceOp reduction, const AnyTensor& x, const Axes* axes, bool keep) {
  if (x.dtype() == DType::qfloat) return reduce(reduction, plain(x), axes, keep);
  const Reducing reducing(x.shape(), checked_axes_or_all(name_of(reduction), axes, x.shape()));
  if (x.kind() == Complex) return reduce_complex(reduction, x, reducing, keep);
  AnyTensor result = reduced(reduction, x, reducing);
  if (keep) result = with_layout(result, row_major(reducing.kept));
  if (!is_tracked(x) || result.kind() != Float) return result;

  const bool is_linear = reduction == ReduceOp::sum || reduction == ReduceOp::mean;
  const Keeps keeps = reduction == ReduceOp::max || reduction == ReduceOp::min ? Keeps::result : Keeps::captures;
  return record(
      std::move(result), {&x}, keeps,
      [reduction, reducing, input = is_linear ? AnyTensor() : saved(x)](const Backward& step) {
        return gradient_of(reduction, input, reducing, step);
      },
      Takes::unrounded);
}

}  // namespace kiln::detail
