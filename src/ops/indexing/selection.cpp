// The gather and scatter that the indexing operations are built on, with their gradients.
#include "ops/indexing/selection.h"

#include "autodiff/graph.h"
#include "backend/backend.h"
#include "fusion/complex.h"
#include "fusion/fusion.h"
#include "fusion/observer.h"
#include "kiln/creation.h"
#include "ops/kernel_operands.h"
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

/// The back end's form of `selection`. `indices` are its indices, and have been through `fusion::stable_view`.
IndexArray index_array(const AnyTensor& indices, const Selection& selection) {
  return {fusion::array_of(indices), selection.axis, selection.from_end};
}

/// `try_gather`, untracked.
AnyTensor gathered_elements(const AnyTensor& x, const Selection& selection) {
  if (x.kind() == Complex) {
    const AnyTensor whole = fusion::stable_view(x);
    const AnyTensor real = gathered_elements(fusion::part_view(whole, 0), selection);
    const AnyTensor imaginary = gathered_elements(fusion::part_view(whole, 1), selection);
    return real.has_value() && imaginary.has_value() ? fusion::interleaved(real, imaginary) : AnyTensor();
  }
  AnyTensor result = fusion::allocated(selection.indices.shape(), plain_dtype(x.dtype()), x.device());
  const bool is_done = result.size() == 0 || launch_on(x.device())
                                                 .gather(fusion::array_of(fusion::stable_view(x)),
                                                         index_array(fusion::stable_view(selection.indices), selection),
                                                         fusion::array_of(result).memory);
  return is_done ? result : AnyTensor();
}

/// `Backend::scatter` into `out`, which nothing else can reach.
bool scatter_elements(std::optional<Op> combine, const AnyTensor& values, const Selection& selection,
                      const AnyTensor& out) {
  if (out.kind() == Complex) {
    return scatter_elements(combine, fusion::part(values, 0), selection, fusion::part_view(out, 0)) &&
           scatter_elements(combine, fusion::part(values, 1), selection, fusion::part_view(out, 1));
  }
  return launch_on(out.device())
      .scatter(combine, fusion::array_of(fusion::stable_view(values)),
               index_array(fusion::stable_view(selection.indices), selection), fusion::array_of(out));
}

/// A new tensor over the memory of `x`, which is whole.
AnyTensor successor_of(const AnyTensor& x) {
  note_read(x);
  return row_major_over(view_of(x).storage->block(), x.shape(), x.dtype());
}

/// Whether each index is the last of those in its lane that reach the same element. It broadcasts to their shape.
AnyTensor is_last_to_reach(const AnyTensor& indices, int axis, std::int64_t axis_size) {
  const Selection distinct = {without_repeats(indices, axis), axis};
  Layout along = {distinct.indices.shape(), Strides(distinct.indices.shape())};
  for (int other = 0; other < along.rank(); ++other) along.strides[other] = other == axis ? 1 : 0;
  const AnyTensor turns = with_layout(arange(0, indices.dim(axis), 1, Int, {.device = indices.device()}).eval(), along);
  Shape reached = along.shape;
  reached[axis] = axis_size;
  const AnyTensor nobody = fusion::converted(-1, reached, DType::i64, indices.device());
  return try_gather(try_scatter({}, nobody, distinct, turns), distinct) == turns;
}

void differentiate_assignment(const JointBackward& step, const Selection& selection) {
  const AnyTensor& gradient = step.gradient;
  if (step.wants(0)) {
    const AnyTensor zero = fusion::converted(0, {}, gradient.dtype(), gradient.device());
    step.give(0, try_scatter({}, gradient, selection, zero.expand(selection.indices.shape())));
  }
  if (step.wants(1)) {
    const AnyTensor won = is_last_to_reach(selection.indices, selection.axis, gradient.dim(selection.axis));
    step.give(1, where(won, try_gather(gradient, selection), 0));
  }
}

/// The gradient of a scatter that takes the maximum or minimum. Ties share it.
void differentiate_extreme(const JointBackward& step, const AnyTensor& x, const Selection& selection,
                           const AnyTensor& values) {
  const AnyTensor stayed = (x == step.result) | is_nan(x);
  const AnyTensor won = (values == try_gather(step.result.detach(), selection)) | is_nan(values);
  const DType dtype = arithmetic_dtype(x.dtype());
  const AnyTensor share = step.gradient / try_scatter(Op::add, stayed.to(dtype), selection, won.to(dtype));
  if (step.wants(0)) step.give(0, where(stayed, share, 0));
  if (step.wants(1)) step.give(1, where(won, try_gather(share, selection), 0));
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

AnyTensor overwritten(const AnyTensor& x, const Layout& part, const Operand& values, Destination destination) {
  const AnyTensor changed = destination == Destination::in_place ? x : fusion::copy(x);
  fusion::write(with_layout(changed, {part.shape, part.strides, part.offset + view_of(changed).layout.offset}), values);
  AnyTensor result = destination == Destination::in_place ? successor_of(x) : changed;
  if (!is_tracked(x) && !is_tracked(values.tensor)) return result;
  return record(std::move(result), {&x, values.tensor}, Keeps::captures, [part](const Backward& step) {
    return step.input == 0 ? overwritten(step.gradient, part, 0) : pick(step.gradient, part);
  });
}

AnyTensor try_gather(const AnyTensor& x, const Selection& selection) {
  check_same_device("indexing", x.device(), selection.indices.device());
  // Only the chosen codes are decoded, unless there are so many indices that decoding all in one sweep costs less.
  constexpr std::int64_t elements_for_an_index = 32;
  if (x.dtype() == DType::qfloat &&
      view_of(selection.indices).layout.distinct_count() > x.size() / elements_for_an_index) {
    return try_gather(plain(x), selection);
  }
  AnyTensor result = gathered_elements(x, selection);
  if (!result.has_value() || !is_tracked(x)) return result;
  return record(std::move(result), {&x}, Keeps::captures,
                [shape = x.shape(), axis = selection.axis, indices = saved(selection.indices)](const Backward& step) {
                  return scatter_sum(step.gradient, shape, axis, indices);
                });
}

AnyTensor try_scatter(std::optional<Op> combine, const AnyTensor& x, const Selection& selection,
                      const AnyTensor& values, Destination destination) {
  for (const AnyTensor* other : {&selection.indices, &values})
    check_same_device("scatter", x.device(), other->device());
  // The gradient of an extreme needs the old values.
  const bool saves_x = combine && combine != Op::add && (is_tracked(x) || is_tracked(values));
  const bool in_place = destination == Destination::in_place && !saves_x;
  AnyTensor result = in_place ? successor_of(x) : fusion::allocated(x.shape(), x.dtype(), x.device());
  if (!in_place && x.size() > 0) fusion::store(x, fusion::array_of(result));
  if (values.size() > 0 && !scatter_elements(combine, values, selection, result)) return {};
  if (!is_tracked(x) && !is_tracked(values)) return result;

  const Selection kept = {saved(selection.indices), selection.axis};
  if (!combine) {
    return record_jointly(std::move(result), {&x, &values}, Keeps::captures,
                          [kept](const JointBackward& step) { differentiate_assignment(step, kept); });
  }
  if (combine == Op::add) {
    return record(std::move(result), {&x, &values}, Keeps::captures, [kept](const Backward& step) {
      return step.input == 0 ? step.gradient : try_gather(step.gradient, kept);
    });
  }
  return record_jointly(std::move(result), {&x, &values}, Keeps::result,
                        [kept, old = saved(x), offered = saved(values)](const JointBackward& step) {
                          differentiate_extreme(step, old, kept, offered);
                        });
}

AnyTensor scatter_sum(const AnyTensor& values, const Shape& shape, int axis, const AnyTensor& indices) {
  const AnyTensor zero = fusion::converted(false, {}, values.dtype(), values.device());
  return try_scatter(Op::add, zero.expand(shape), {indices, axis}, values);
}

AnyTensor gather_unchecked(const AnyTensor& x, int axis, const AnyTensor& indices) {
  return try_gather(x, {indices, axis});
}

AnyTensor true_indices(const AnyTensor& mask) {
  if (mask.size() == 0) return fusion::allocated({0, mask.rank()}, DType::i64, mask.device());
  Memory indices =
      launch_on(mask.device(), mask.size()).nonzero(first_element(in_row_major(mask, DType::boolean)), mask.shape());
  const Shape shape = {indices.bytes() / element_size(DType::i64) / mask.rank(), mask.rank()};
  return row_major_over(make_ref<Block>(std::move(indices), mask.device()), shape, DType::i64);
}

AnyTensor without_repeats(const AnyTensor& x, int kept) {
  Layout layout = view_of(x).layout;
  for (int axis = 0; axis < layout.rank(); ++axis) {
    if (axis != kept && layout.strides[axis] == 0 && layout.shape[axis] > 1) layout.shape[axis] = 1;
  }
  return with_layout(x, layout);
}

}  // namespace kiln::detail
