#include "ops/selection.h"

#include "autodiff/graph.h"
#include "backend/backend.h"
#include "fusion/fusion.h"
#include "kiln/creation.h"
#include "ops/operators.h"

namespace kiln::detail {
namespace {

/// The elements at the row-major positions `part`, as an independent tensor of any layout.
AnyTensor pick(const AnyTensor& x, const Layout& part) {
  const AnyTensor whole = fusion::copy(x);
  AnyTensor result = with_layout(whole, {part.shape, part.strides, part.offset + view_of(whole).layout.offset});
  if (!is_tracked(x)) return result;
  return record(std::move(result), {&x}, Keeps::captures,
                [shape = x.shape(), part](const Backward& step) { return spread(step.gradient, shape, part); });
}

}  // namespace

AnyTensor spread(const AnyTensor& values, const Shape& shape, const Layout& part) {
  if (part.overlaps_itself()) {
    const AnyTensor positions = pick(arange(0, count_of(shape), 1, Int, {.device = values.device()}), part);
    return scatter_sum(values.flatten(), {count_of(shape)}, 0, positions.flatten()).reshape(shape);
  }
  AnyTensor result = fusion::converted(0, shape, values.dtype(), values.device());
  fusion::write(with_layout(result, part), values);
  if (!is_tracked(values)) return result;
  return record(std::move(result), {&values}, Keeps::captures,
                [part](const Backward& step) { return pick(step.gradient, part); });
}

AnyTensor scatter_sum(const AnyTensor& values, const Shape& shape, int axis, const AnyTensor& indices) {
  // Values with the same index add up in one chain, so one that may be long is summed wider.
  constexpr std::int64_t short_chain = 256;
  const DType dtype = indices.dim(axis) > short_chain ? DType::f64 : arithmetic_dtype(values.dtype());
  if (values.dtype() != dtype) return scatter_sum(values.to(dtype), shape, axis, indices).to(values.dtype());
  AnyTensor result = fusion::converted(0, shape, values.dtype(), values.device());
  if (values.size() > 0) {
    launch_on(values.device())
        .scatter_add(fusion::array_of(values), axis, fusion::array_of(indices), fusion::array_of(result));
  }
  if (!is_tracked(values)) return result;
  return record(std::move(result), {&values}, Keeps::captures, [axis, places = saved(indices)](const Backward& step) {
    return gather_unchecked(step.gradient, axis, places);
  });
}

AnyTensor gather_unchecked(const AnyTensor& x, int axis, const AnyTensor& indices) {
  // Codes are gathered as they are, so that only the chosen ones are dequantized.
  AnyTensor result = fusion::allocated(indices.shape(), x.dtype(), x.device());
  view_of(result).quantization = view_of(x).quantization;
  if (result.size() > 0) {
    launch_on(x.device()).gather(fusion::array_of(x), axis, fusion::array_of(indices), fusion::array_of(result).memory);
  }
  if (!is_tracked(x)) return plain(result);
  return record(std::move(result), {&x}, Keeps::captures,
                [shape = x.shape(), axis, places = saved(indices)](const Backward& step) {
                  return scatter_sum(step.gradient, shape, axis, places);
                });
}

}  // namespace kiln::detail
