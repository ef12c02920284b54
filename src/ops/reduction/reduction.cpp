#include "kiln/reduction.h"

#include <algorithm>
#include <array>
#include <bit>

#include "autodiff/graph.h"
#include "fusion/fusion.h"
#include "ops/checks.h"
#include "ops/elementwise/non_finite.h"
#include "ops/operators.h"

namespace kiln::detail {
namespace {

const char* name_of(Fold fold) {
  constexpr std::array names = {"sum", "mean", "prod", "max", "min", "any", "all", "argmax", "argmin"};
  return names[static_cast<std::size_t>(fold)];
}

/// The shapes that reducing some axes involves.
struct Reducing {
  Reducing(const Shape& input, const Axes& folded) : axes(folded), whole(input) {
    for (int axis = 0; axis < input.rank(); ++axis) {
      const bool is_folded = std::find(axes.begin(), axes.end(), axis) != axes.end();
      kept.push_back(is_folded ? 1 : input[axis]);
      if (is_folded) {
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

/// One of the few dtypes that back ends reduce in.
DType accumulator_dtype(Fold fold, DType dtype) {
  const bool adds_up = fold == Fold::sum || fold == Fold::prod;
  if (kind_of(dtype) == Float) return arithmetic_dtype(dtype);
  if (fold == Fold::max || fold == Fold::min) {
    if (element_size(dtype) == 1 && dtype != DType::i8) return dtype;
    if (element_size(dtype) < 4 || dtype == DType::i32) return DType::i32;
  }
  return dtype == DType::u64 || (dtype == DType::boolean && !adds_up) ? dtype : DType::i64;
}

DType result_dtype(Fold fold, DType dtype) {
  if (fold == Fold::argmax || fold == Fold::argmin) return DType::i64;
  return kind_of(dtype) != Float && (fold == Fold::sum || fold == Fold::prod) ? accumulator_dtype(fold, dtype) : dtype;
}

/// The untracked sum or mean of floats, in the dtype of arithmetic. Where the sum overflows, that of scaled values
/// takes its place. Scaling all sums would cost tiny values their digits.
AnyTensor wide_sum_or_mean(Fold fold, const AnyTensor& x, const Reducing& reducing) {
  const DType dtype = arithmetic_dtype(x.dtype());
  const AnyTensor total = x.size() == 0 ? fusion::converted(0, reducing.dropped, dtype, x.device())
                                        : fusion::reduced(Fold::sum, x, reducing.axes, dtype);
  AnyTensor result = fold == Fold::mean ? total / reducing.length : total;
  // A sum comes back into range only if a third term cancels, which is not worth a second pass over every sum on a GPU.
  if (fold == Fold::sum && (reducing.length < 3 || !can_inspect(x))) return result;
  if (x.size() == 0 || x.dtype() == DType::f16 || is_known_finite(total)) return result;
  const NoGrad untracked;
  const double scale = 1 / static_cast<double>(std::bit_ceil(static_cast<std::uint64_t>(reducing.length)));
  const AnyTensor scaled = fusion::reduced(Fold::sum, widened(x) * scale, reducing.axes, dtype);
  const auto divisor = static_cast<double>(fold == Fold::mean ? reducing.length : 1);
  return where(is_finite(total), result, scaled / (divisor * scale));
}

/// The untracked result without `keepdim`.
AnyTensor folded(Fold fold, const AnyTensor& x, const Reducing& reducing) {
  const DType accumulator = accumulator_dtype(fold, x.dtype());
  if (fold == Fold::mean || (fold == Fold::sum && x.kind() == Float)) {
    return in_dtype(wide_sum_or_mean(fold, x, reducing), x.dtype());
  }
  const DType dtype = result_dtype(fold, x.dtype());
  if (fold == Fold::any || fold == Fold::all) {
    if (x.size() == 0) return fusion::converted(fold == Fold::all, reducing.dropped, DType::boolean, x.device());
    return fusion::reduced(fold == Fold::any ? Fold::max : Fold::min, x, reducing.axes, DType::boolean);
  }
  if (reducing.length == 0 && fold != Fold::sum && fold != Fold::prod) {
    fail<ShapeError>("{}: axes {} of {} have no elements to choose from", name_of(fold), reducing.axes, x.shape());
  }
  if (x.size() == 0) return fusion::converted(fold == Fold::prod, reducing.dropped, dtype, x.device());
  return in_dtype(fusion::reduced(fold, x, reducing.axes, accumulator), dtype);
}

/// The product of the other elements. It divides by none that is zero, and is itself differentiable at zeros.
AnyTensor product_of_others(const AnyTensor& x, const Axes& axes) {
  const AnyTensor is_zero = x == 0;
  const AnyTensor nonzero = where(is_zero, 1, x);
  const AnyTensor zero = where(is_zero, x, 0);
  const AnyTensor other_zeros = reduce_keeping(Fold::sum, is_zero, axes) - is_zero.to(DType::i64);
  const AnyTensor without_zeros = reduce_keeping(Fold::prod, nonzero, axes) / nonzero;
  // This is 0, even where the other factors overflow, but it has a slope.
  const AnyTensor with_one_zero =
      where(is_finite(without_zeros), without_zeros, 0) * (reduce_keeping(Fold::sum, zero, axes) - zero);
  return where(other_zeros == 0, without_zeros, where(other_zeros == 1, with_one_zero, 0));
}

AnyTensor gradient_of(Fold fold, const AnyTensor& x, const Reducing& reducing, const Backward& step) {
  const AnyTensor gradient = step.gradient.reshape(reducing.kept);
  if (fold == Fold::sum) return gradient.expand(reducing.whole);
  if (fold == Fold::mean) return (widened(gradient) / reducing.length).expand(reducing.whole);
  if (fold == Fold::prod) return gradient * product_of_others(widened(x), reducing.axes);
  const AnyTensor chosen = (x == step.result.reshape(reducing.kept)) | (x != x);
  const AnyTensor ties = reduce_keeping(Fold::sum, chosen, reducing.axes).to(arithmetic_dtype(x.dtype()));
  return where(chosen, gradient / ties, 0);
}

}  // namespace

AnyTensor reduce(Fold fold, const AnyTensor& x, const Axes* axes, bool keep) {
  if (x.dtype() == DType::qfloat) return reduce(fold, plain(x), axes, keep);
  const Reducing reducing(x.shape(), checked_axes_or_all(name_of(fold), axes, x.shape()));
  AnyTensor result = folded(fold, x, reducing);
  if (keep) result = with_layout(result, row_major(reducing.kept));
  if (!is_tracked(x) || result.kind() != Float) return result;

  const bool is_linear = fold == Fold::sum || fold == Fold::mean;
  const Keeps keeps = fold == Fold::max || fold == Fold::min ? Keeps::result : Keeps::captures;
  return record(
      std::move(result), {&x}, keeps,
      [fold, reducing, input = is_linear ? AnyTensor() : saved(x)](const Backward& step) {
        return gradient_of(fold, input, reducing, step);
      },
      Takes::unrounded);
}

}  // namespace kiln::detail
