// New tensors of constant or regular content.
#include "kiln/creation.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "backend/backend.h"
#include "fusion/fusion.h"
#include "kiln/scan.h"
#include "ops/checks.h"
#include "ops/indexing/indexing.h"
#include "ops/operators.h"
#include "ops/transfer.h"
#include "platform/floating_point_mode.h"

namespace kiln {
namespace detail {
namespace {

/// A vector of `dtype` from `element(index)`, whose result has the type of some dtype.
template <class Element>
AnyTensor tabulated(std::int64_t count, DType dtype, const Element& element) {
  using T = decltype(element(count));
  const AnyTensor table = fusion::allocated({count}, dtype_of<T>, Device::cpu());
  auto* elements = reinterpret_cast<T*>(fusion::array_of(table).memory);
  for (std::int64_t i = 0; i < count; ++i) elements[i] = element(i);
  return in_dtype(table, dtype);
}

/// 0, 1, 2 and so on in i64, without the copy from the host, which would wait for the device.
AnyTensor counted_on(Device device, std::int64_t count) {
  return cumsum(full("arange", {count}, 1, Int, {DType::i64, device}), 0) - 1;
}

[[noreturn]] void throw_bad_range(const Scalar& start, const Scalar& stop, const Scalar& step, const char* reason) {
  fail<ValueError>("arange: from {} to {} by {}: {}", start, stop, step, reason);
}

constexpr const char* leads_away = "the step must lead from the start towards the stop";
constexpr const char* too_many = "the number of elements must be finite, and fit 64 bits";

AnyTensor float_range(const Scalar& start, const Scalar& stop, const Scalar& step, DType dtype, Device device) {
  const DefaultFloatingPointMode mode;
  const auto first = start.as<double>();
  const auto stride = step.as<double>();
  const double steps = (stop.as<double>() - first) / stride;
  if (stride == 0 || steps < 0) throw_bad_range(start, stop, step, leads_away);
  if (!(steps < 0x1p62) || !std::isfinite(stride)) throw_bad_range(start, stop, step, too_many);
  const auto count = static_cast<std::int64_t>(std::ceil(steps));
  // Narrower floats are rounded from f64, which the device may lack.
  if (device != Device::cpu() && dtype == DType::f64)
    return (first + counted_on(device, count).to(dtype) * stride).eval();
  return on_device(tabulated(count, dtype, [&](std::int64_t i) { return first + static_cast<double>(i) * stride; }),
                   device);
}

// In unsigned arithmetic, where the distance between any two i64 fits.
AnyTensor integer_range(const Scalar& start, const Scalar& stop, const Scalar& step, DType dtype, Device device) {
  for (const Scalar& value : {start, stop, step}) check_holds("arange", DType::i64, value);
  const bool rises = step.as<std::int64_t>() > 0;
  const Scalar& low = rises ? start : stop;
  const Scalar& high = rises ? stop : start;
  const auto stride = step.as<std::uint64_t>();
  if (stride == 0 || low.as<std::int64_t>() > high.as<std::int64_t>()) throw_bad_range(start, stop, step, leads_away);
  const std::uint64_t distance = high.as<std::uint64_t>() - low.as<std::uint64_t>();
  const auto count = static_cast<std::int64_t>(distance == 0 ? 0 : (distance - 1) / (rises ? stride : -stride) + 1);
  if (count < 0) throw_bad_range(start, stop, step, too_many);
  const auto element = [first = start.as<std::uint64_t>(), stride](std::int64_t i) {
    return static_cast<std::int64_t>(first + static_cast<std::uint64_t>(i) * stride);
  };
  if (count > 0) {
    check_holds("arange", dtype, element(0));
    check_holds("arange", dtype, element(count - 1));
  }
  if (device == Device::cpu()) return tabulated(count, dtype, element);
  return in_dtype(counted_on(device, count) * step.as<std::int64_t>() + element(0), dtype).eval();
}

// Each half counts from its own end, so that both ends are exact.
AnyTensor evenly_spaced(double start, double stop, std::int64_t count, const TensorOptions& options) {
  const DefaultFloatingPointMode mode;
  const DType dtype = checked_dtype("linspace", options.dtype, Float);
  checked_count("linspace", {count});
  if (!std::isfinite(start) || !std::isfinite(stop))
    fail<ValueError>("linspace: from {} to {}: both must be finite", start, stop);
  const auto last = static_cast<double>(count - 1);
  double step = count > 2 ? (stop - start) / last : 0;
  if (std::isinf(step)) step = stop / last - start / last;
  const AnyTensor index = arange(0, count, 1, Int, {.device = options.device}).to(DType::f64);
  return in_dtype(where(index <= last / 2, start + index * step, stop - (last - index) * step), dtype).eval();
}

}  // namespace

AnyTensor full(const char* operation, const Shape& shape, const Scalar& value, Kind kind,
               const TensorOptions& options) {
  const DType dtype = checked_dtype(operation, options.dtype, kind);
  checked_count(operation, shape);
  check_holds(operation, dtype, value);
  const Device device = options.device.value_or(default_device());
  backend_for(device);  // It must be present, although the result may wait.
  return fusion::converted(value, shape, dtype, device);
}

AnyTensor full_like(const char* operation, const AnyTensor& x, const Scalar& value, const TensorOptions& options) {
  return full(operation, x.shape(), value, x.kind(),
              {options.dtype.value_or(plain_dtype(x.dtype())), options.device.value_or(x.device())});
}

AnyTensor create(const Shape& shape, DType dtype) {
  if (shape.empty()) fail<ShapeError>("create: [] has no sizes; scalar(v) makes a tensor of rank 0");
  return full("create", shape, false, kind_of(dtype), {.dtype = dtype});
}

AnyTensor arange(const Scalar& start, const Scalar& stop, const Scalar& step, Kind kind, const TensorOptions& options) {
  const DType dtype = checked_dtype("arange", options.dtype, kind);
  return (kind == Float ? float_range : integer_range)(start, stop, step, dtype,
                                                       options.device.value_or(default_device()));
}

AnyTensor eye(std::int64_t rows, std::int64_t columns, Kind kind, const TensorOptions& options) {
  AnyTensor result = full("eye", {rows, columns}, false, kind, options);
  result.diagonal().fill(true);
  return result;
}

AnyTensor one_hot(const AnyTensor& indices, std::optional<std::int64_t> classes, Kind kind,
                  const TensorOptions& options) {
  const DType dtype = checked_dtype("one_hot", options.dtype, kind);
  if (indices.rank() == max_rank)
    fail<ShapeError>("one_hot: {}: a tensor has at most {} axes", indices.shape(), max_rank);
  if (!classes) {
    if (indices.size() == 0)
      fail<ValueError>("one_hot: {} has no indices to tell the number of classes", indices.shape());
    // An index too large to count from is refused below, with those that are negative.
    const auto largest = scalar_of(reduce_all(ReduceOp::max, indices)).as<std::int64_t>();
    classes = largest < 0 || largest == std::numeric_limits<std::int64_t>::max() ? 0 : largest + 1;
  }
  Shape shape = indices.shape();
  shape.push_back(*classes);
  const bool is_empty = checked_count("one_hot", shape) == 0;
  const AnyTensor checked = checked_indices("one_hot", indices, shape, indices.rank(), false);
  const Device device = options.device.value_or(indices.device());
  if (is_empty) return fusion::allocated(shape, dtype, device);
  return in_dtype(checked.to(device).unsqueeze(-1) == arange(0, *classes, 1, Int, {.device = device}), dtype);
}

TensorList meshgrid(const TensorList& vectors, const MeshgridOptions& options) {
  Shape shape;
  for (const AnyTensor& vector : vectors) {
    if (vector.rank() != 1) fail<ShapeError>("meshgrid: tensor {} is {}, not a vector", shape.rank(), vector.shape());
    if (vector.kind() != vectors[0].kind()) {
      fail<TypeError>("meshgrid: {} and {} are of different kinds; convert one with to", vectors[0].dtype(),
                      vector.dtype());
    }
    shape.push_back(vector.size());
  }
  Axes axes = all_axes(shape.rank());
  if (options.indexing == GridIndexing::xy && shape.rank() > 1) {
    std::swap(axes[0], axes[1]);
    std::swap(shape[0], shape[1]);
  }
  checked_count("meshgrid", shape);
  TensorList grids;
  for (const std::int64_t axis : axes) {
    Shape line = shape;
    std::fill(line.begin(), line.end(), 1);
    line[axis] = shape[axis];
    grids.push_back(plain(vectors[grids.size()]).reshape(line).expand(shape).clone());
  }
  return grids;
}

}  // namespace detail

Tensor<1> linspace(detail::Constant start, detail::Constant stop, detail::Size count, const TensorOptions& options) {
  return detail::typed<1>(detail::evenly_spaced(start.value, stop.value, count, options));
}

}  // namespace kiln
