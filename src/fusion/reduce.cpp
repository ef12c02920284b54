// Recording a reduction: the order in which it visits the axes, and the layout of its results.
#include <algorithm>
#include <cstdlib>
#include <limits>

#include "backend/backend.h"
#include "fusion/complex.h"
#include "fusion/fusion.h"
#include "fusion/observer.h"
#include "fusion/record.h"
#include "fusion/tiny.h"

namespace kiln::detail::fusion {
namespace {

/// The axes longer than 1, from the slowest in memory to the fastest. It depends on the view alone and not on what
/// lies behind it, so the order of additions is the same whether or not the operand is pending.
Axes memory_order(const Layout& layout) {
  const auto distance = [&](std::int64_t axis) {
    return layout.strides[axis] == 0 ? std::numeric_limits<std::int64_t>::max() : std::abs(layout.strides[axis]);
  };
  Axes order;
  for (int axis = 0; axis < layout.rank(); ++axis) {
    if (layout.shape[axis] == 1) continue;
    order.push_back(axis);
    std::int64_t* added = order.end() - 1;
    for (; added != order.begin() && distance(added[-1]) < distance(axis); --added) std::swap(added[-1], added[0]);
  }
  return order;
}

bool ends_a_product(Block& block) {
  const Ref<const Expression> expression = pending_expression(block);
  return expression && expression->footprint.has_product;
}

/// The results as a vector, where `layout` has the axes of `view` in the order in which they are visited.
AnyTensor flat_results(ReduceOp reduction, const View& view, const Layout& layout, const ReductionDims& dims,
                       DType dtype) {
  const Shape shape = {dims.outer * dims.inner};
  const DType result_dtype = gives_indices(reduction) ? DType::i64 : dtype;
  const Device device = view.storage->device();
  Contents contents = contents_of(view);
  if (is_tiny(view.count, device) && view.dtype == dtype && contents.block->ready()) {
    AnyTensor results = allocated(shape, result_dtype, device);
    launch_on(device, view.count)
        .reduce(reduction, BoundProgram::identity({contents.block->data(), layout, dtype}), dims,
                view_of(results).block().data());
    return results;
  }
  // A product has to be written out anyway, and then what follows it is cheapest as its epilogue.
  if (ends_a_product(*contents.block)) contents.block->data();
  // One row of ready elements fuses with nothing, and waiting would only make the next write copy them.
  const bool may_defer = contents.may_keep && (dims.outer > 1 || !contents.block->ready());
  contents.block->add_use();
  Ref<Expression> expression = new_expression({Op::cast, dtype, result_dtype, shape, device});
  expression->reduction = reduction;
  expression->dims = dims;
  expression->arguments[expression->argument_count++] = Argument::of(view, std::move(contents.block), layout);
  return defer_or_run(std::move(expression), may_defer);
}

}  // namespace

AnyTensor reduced(ReduceOp reduction, const AnyTensor& x, const Axes& axes, DType dtype) {
  check_real(x);
  note_read(x);
  const View& view = view_of(x);
  const Layout& layout = view.layout;
  const auto is_reduced = [&](std::int64_t axis) { return std::find(axes.begin(), axes.end(), axis) != axes.end(); };

  // The kept axes that vary faster in memory than every reduced axis become `inner`, and the others `outer`.
  const Axes by_speed = memory_order(layout);
  const std::int64_t* inner = by_speed.end();
  while (inner != by_speed.begin() && !is_reduced(inner[-1])) --inner;
  Axes order;
  ReductionDims dims;
  const auto append_axis = [&](std::int64_t axis, std::int64_t& extent) {
    order.push_back(axis);
    extent *= layout.shape[axis];
  };
  for (const std::int64_t* axis = by_speed.begin(); axis != inner; ++axis) {
    if (!is_reduced(*axis)) append_axis(*axis, dims.outer);
  }
  for (const std::int64_t axis : gives_indices(reduction) ? axes : by_speed) {
    if (is_reduced(axis)) append_axis(axis, dims.length);
  }
  for (const std::int64_t* axis = inner; axis != by_speed.end(); ++axis) append_axis(*axis, dims.inner);

  const AnyTensor reduced = flat_results(reduction, view, permuted(layout, order), dims, dtype);

  // The results lie in the order in which their axes were visited.
  std::int64_t strides[max_rank] = {};
  std::int64_t stride = 1;
  for (int i = order.rank() - 1; i >= 0; --i) {
    if (is_reduced(order[i])) continue;
    strides[order[i]] = stride;
    stride *= layout.shape[order[i]];
  }
  Layout result;
  for (int axis = 0; axis < layout.rank(); ++axis) {
    if (!is_reduced(axis)) result.add_axis(layout.shape[axis], strides[axis]);
  }
  return result.is_contiguous() ? with_layout(reduced, row_major(result.shape)) : copy(with_layout(reduced, result));
}

}  // namespace kiln::detail::fusion
