// Joining tensors along an axis, and cutting one into views.
#include "kiln/joining.h"

#include <algorithm>

#include "autodiff/graph.h"
#include "core/same_device.h"
#include "fusion/fusion.h"
#include "ops/checks.h"
#include "ops/indexing/joining.h"
#include "ops/operators.h"

namespace kiln::detail {
namespace {

/// Where along an axis each part starts, and then where the last ends.
using Cuts = PoolVector<std::int64_t>;

const Shape& first_part_shape(const char* operation, const TensorList& parts) {
  if (parts.empty()) fail<ValueError>("{}: there are no tensors to join", operation);
  return parts[0].shape();
}

/// Joins parts along `axis`. Their sizes must agree on all other axes.
AnyTensor concatenated(const char* operation, const TensorList& parts, int axis) {
  DType dtype = parts[0].dtype();
  Shape shape = parts[0].shape();
  shape[axis] = 0;
  Cuts cuts = {0};
  PoolVector<const AnyTensor*> inputs;
  for (const AnyTensor& part : parts) {
    check_same_device(operation, parts[0].device(), part.device());
    dtype = promoted_dtype(operation, dtype, part.dtype());
    if (__builtin_add_overflow(shape[axis], part.dim(axis), &shape[axis])) {
      fail<ShapeError>("{}: the sizes of axis {} add up to more than 64 bits hold", operation, axis);
    }
    cuts.push_back(shape[axis]);
    inputs.push_back(&part);
  }
  checked_count(operation, shape);

  AnyTensor result = fusion::allocated(shape, dtype, parts[0].device());
  for (std::size_t i = 0; i < parts.size(); ++i) {
    if (parts[i].size() == 0) continue;
    fusion::store(plain(parts[i]), fusion::array_of(result.narrow(axis, cuts[i], parts[i].dim(axis))));
  }
  if (std::none_of(parts.begin(), parts.end(), [](const AnyTensor& part) { return is_tracked(part); })) return result;
  auto rule = [axis, at = std::move(cuts)](const JointBackward& step) {
    for (std::size_t i = 0; i < step.inputs.size(); ++i) {
      if (step.wants(i)) step.give(i, step.gradient.narrow(axis, at[i], at[i + 1] - at[i]));
    }
  };
  return record_jointly(std::move(result), inputs, Keeps::captures, std::move(rule), Takes::unrounded);
}

/// A view for each gap between `cuts`.
TensorList views_between(const AnyTensor& x, int axis, const Cuts& cuts) {
  TensorList views;
  views.reserve(cuts.size() - 1);
  for (std::size_t i = 0; i + 1 < cuts.size(); ++i) views.push_back(x.narrow(axis, cuts[i], cuts[i + 1] - cuts[i]));
  return views;
}

/// `count` views of `size` entries each, but for the last, which has the rest.
TensorList even_views(const char* operation, const AnyTensor& x, int axis, std::int64_t size, std::int64_t count) {
  // Each takes hundreds of bytes, so that more than this is a mistake on any machine.
  constexpr std::int64_t most_views = std::int64_t{1} << 30;
  if (count > most_views) {
    fail<MemoryError>("{}: {} views of axis {} of {} do not fit in memory", operation, count, axis, x.shape());
  }
  Cuts cuts;
  for (std::int64_t i = 0; i < count; ++i) cuts.push_back(i * size);
  cuts.push_back(x.dim(axis));
  return views_between(x, axis, cuts);
}

/// How many parts of `size` it takes to hold `length` entries, but at least one.
std::int64_t parts_needed(std::int64_t length, std::int64_t size) { return length == 0 ? 1 : (length - 1) / size + 1; }

}  // namespace

int checked_cat_axis(const char* operation, const TensorList& parts, std::int64_t axis) {
  const Shape& first = first_part_shape(operation, parts);
  const int along = checked_axis(operation, axis, first);
  for (std::size_t i = 1; i < parts.size(); ++i) {
    Shape others = parts[i].shape();
    if (others.rank() == first.rank()) others[along] = first[along];
    if (others != first) {
      fail<ShapeError>("{}: tensor 0 is {} and tensor {} is {}: they may differ only on axis {}", operation, first, i,
                       parts[i].shape(), axis);
    }
  }
  return along;
}

AnyTensor cat(const TensorList& parts, std::int64_t axis) {
  return concatenated("cat", parts, checked_cat_axis("cat", parts, axis));
}

AnyTensor stack(const TensorList& parts, std::int64_t axis) {
  const Shape& first = first_part_shape("stack", parts);
  if (first.rank() == max_rank) fail<ShapeError>("stack: {}: a tensor has at most {} axes", first, max_rank);
  const int along = checked_axis("stack", axis, first, first.rank() + 1);
  TensorList slices;
  slices.reserve(parts.size());
  for (const AnyTensor& part : parts) {
    if (part.shape() != first) {
      fail<ShapeError>("stack: tensor 0 is {} and tensor {} is {}: they must have one shape", first, slices.size(),
                       part.shape());
    }
    slices.push_back(part.unsqueeze(along));
  }
  return concatenated("stack", slices, along);
}

TensorList split(const AnyTensor& x, std::int64_t size, std::int64_t axis) {
  const int along = checked_axis("split", axis, x.shape());
  if (size < (x.dim(along) == 0 ? 0 : 1)) fail<ValueError>("split: the size of a part, {}, must be positive", size);
  return even_views("split", x, along, size, parts_needed(x.dim(along), size));
}

TensorList split(const AnyTensor& x, std::span<const Size> sizes, std::int64_t axis) {
  const int along = checked_axis("split", axis, x.shape());
  Cuts cuts = {0};
  for (const std::int64_t size : sizes) {
    if (size < 0) fail<ShapeError>("split: size {} is negative", size);
    if (size > x.dim(along) - cuts.back()) {
      fail<ShapeError>("split: a part of {} after {} entries does not fit in axis {} of {}", size, cuts.back(), axis,
                       x.shape());
    }
    cuts.push_back(cuts.back() + size);
  }
  if (cuts.back() != x.dim(along)) {
    fail<ShapeError>("split: the sizes add up to {}, but axis {} of {} has {} entries", cuts.back(), axis, x.shape(),
                     x.dim(along));
  }
  return views_between(x, along, cuts);
}

TensorList chunk(const AnyTensor& x, std::int64_t count, std::int64_t axis) {
  const int along = checked_axis("chunk", axis, x.shape());
  if (count < 1) fail<ValueError>("chunk: the number of chunks, {}, must be positive", count);
  if (x.dim(along) == 0) return even_views("chunk", x, along, 0, count);
  const std::int64_t size = parts_needed(x.dim(along), count);
  return even_views("chunk", x, along, size, parts_needed(x.dim(along), size));
}

TensorList unbind(const AnyTensor& x, std::int64_t axis) {
  const int along = checked_axis("unbind", axis, x.shape());
  TensorList views = even_views("unbind", x, along, 1, x.dim(along));
  for (AnyTensor& view : views) view = view.squeeze(along);
  return views;
}

}  // namespace kiln::detail
