// The cumulative operations cumsum, cumprod, cummax and cummin, with their gradients.
#include "kiln/scan.h"

#include "autodiff/graph.h"
#include "backend/backend.h"
#include "ops/checks.h"
#include "ops/complex/parts.h"
#include "ops/complex/products.h"
#include "ops/indexing/selection.h"
#include "ops/kernel_operands.h"
#include "ops/operators.h"

namespace kiln::detail {
namespace {

/// `Backend::scan`, untracked and in the wide dtype.
AnyTensor scanned(ReduceOp reduction, const AnyTensor& x, int axis, const std::byte* factors = nullptr) {
  const DType dtype = wide_dtype(x.dtype());
  AnyTensor result = fusion::allocated(
      x.shape(), reduction == ReduceOp::sum || reduction == ReduceOp::prod ? dtype : DType::i64, x.device());
  if (x.size() == 0) return result;
  const ReductionDims dims = dims_along(x.shape(), axis);
  launch_on(x.device(), x.size())
      .scan(reduction, dtype, first_element(in_row_major(x, dtype)), factors, dims, fusion::array_of(result).memory);
  return result;
}

AnyTensor running_total(ReduceOp reduction, const AnyTensor& x, int axis) {
  if (x.kind() == Complex) {
    if (reduction == ReduceOp::prod) return complex_recurrence(x, {}, axis);
    return unrecorded(
        [&] { return on_each_part(x, [&](const AnyTensor& part) { return scanned(reduction, part, axis); }); });
  }
  const AnyTensor totals = scanned(reduction, plain(x), axis);
  return is_half(x.dtype()) ? totals.to(x.dtype()) : totals;
}

/// `x` moved one step up its axis, after `first`.
AnyTensor delayed(const AnyTensor& x, int axis, double first) {
  if (x.size() == 0) return x;
  Layout later = row_major(x.shape());
  later.offset = later.strides[axis];
  --later.shape[axis];
  return overwritten(fusion::converted(first, x.shape(), x.dtype(), x.device()), later,
                     x.narrow(axis, 0, later.shape[axis]));
}

AnyTensor recurrence(const AnyTensor& factors, const AnyTensor& terms, int axis);

/// `y[i] = terms[i] + factors[i + 1] * y[i + 1]`: the transpose of `recurrence`.
AnyTensor recurrence_from_the_end(const AnyTensor& factors, const AnyTensor& terms, int axis) {
  return recurrence(delayed(factors.flip(axis), axis, 0), terms.flip(axis), axis).flip(axis);
}

/// `y[i] = terms[i] + factors[i] * y[i - 1]`, in f64 or c128.
AnyTensor recurrence(const AnyTensor& factors, const AnyTensor& terms, int axis) {
  AnyTensor result = factors.kind() == Complex
                         ? complex_recurrence(factors, terms, axis)
                         : scanned(ReduceOp::sum, terms, axis, first_element(in_row_major(factors, DType::f64)));
  if (!is_tracked(factors) && !is_tracked(terms)) return result;
  return record_jointly(std::move(result), {&factors, &terms}, Keeps::result,
                        [axis, kept = saved(factors)](const JointBackward& step) {
                          const AnyTensor reach = recurrence_from_the_end(detail::conj(kept), step.gradient, axis);
                          if (step.wants(0)) step.give(0, reach * delayed(detail::conj(step.result), axis, 0));
                          if (step.wants(1)) step.give(1, reach);
                        });
}

/// The product of the elements before each, times what those after it make of the gradient. Nothing is divided, so it
/// is right to every order at zeros, and where the running product underflows.
AnyTensor cumprod_gradient(const AnyTensor& x, const AnyTensor& gradient, int axis) {
  const AnyTensor factors = x.kind() == Complex ? detail::conj(in_dtype(x, DType::c128)) : in_dtype(x, DType::f64);
  const AnyTensor before = cumprod(delayed(factors, axis, 1), axis);
  const AnyTensor after = recurrence_from_the_end(factors, in_dtype(gradient, factors.dtype()), axis);
  // Past a zero it is 0, even where the later factors overflow.
  return before * where((before == 0) & (x.kind() == Complex ? !is_finite(after) : is_inf(after)), 0, after);
}

AnyIndexed running_extreme(const char* operation, ReduceOp reduction, const AnyTensor& x, std::int64_t axis) {
  const int along = checked_axis(operation, axis, x.shape());
  const AnyTensor values = plain(x);
  const AnyTensor indices = scanned(reduction, values, along);
  return {gather_unchecked(values, along, indices), indices};
}

}  // namespace

AnyTensor cumsum(const AnyTensor& x, std::int64_t axis) {
  const int along = checked_axis("cumsum", axis, x.shape());
  AnyTensor result = running_total(ReduceOp::sum, x, along);
  if (!is_tracked(x)) return result;
  return record(std::move(result), {&x}, Keeps::captures,
                [along](const Backward& step) { return cumsum(step.gradient.flip(along), along).flip(along); });
}

AnyTensor cumprod(const AnyTensor& x, std::int64_t axis) {
  const int along = checked_axis("cumprod", axis, x.shape());
  AnyTensor result = running_total(ReduceOp::prod, x, along);
  if (!is_tracked(x)) return result;
  return record(std::move(result), {&x}, Keeps::captures, [along, input = saved(x)](const Backward& step) {
    return cumprod_gradient(input, step.gradient, along);
  });
}

AnyIndexed cummax(const AnyTensor& x, std::int64_t axis) {
  return running_extreme("cummax", ReduceOp::argmax, x, axis);
}

AnyIndexed cummin(const AnyTensor& x, std::int64_t axis) {
  return running_extreme("cummin", ReduceOp::argmin, x, axis);
}

}  // namespace kiln::detail
