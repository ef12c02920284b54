#include "kiln/creation.h"

#include <cmath>

#include "fusion/fusion.h"
#include "ops/checks.h"
#include "ops/operators.h"

namespace kiln::detail {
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

[[noreturn]] void throw_bad_range(const Scalar& start, const Scalar& stop, const Scalar& step, const char* reason) {
  fail<ValueError>("arange: from {} to {} by {}: {}", start, stop, step, reason);
}

constexpr const char* leads_away = "the step must lead from the start towards the stop";
constexpr const char* too_many = "the number of elements must be finite, and fit 64 bits";

AnyTensor float_range(const Scalar& start, const Scalar& stop, const Scalar& step, DType dtype) {
  const auto first = start.as<double>();
  const auto stride = step.as<double>();
  const double steps = (stop.as<double>() - first) / stride;
  if (stride == 0 || steps < 0) throw_bad_range(start, stop, step, leads_away);
  if (!(steps < 0x1p62) || !std::isfinite(stride)) throw_bad_range(start, stop, step, too_many);
  return tabulated(static_cast<std::int64_t>(std::ceil(steps)), dtype,
                   [&](std::int64_t i) { return first + static_cast<double>(i) * stride; });
}

// In unsigned arithmetic, where the distance between any two i64 fits.
AnyTensor integer_range(const Scalar& start, const Scalar& stop, const Scalar& step, DType dtype) {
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
  return tabulated(count, dtype, element);
}

}  // namespace

AnyTensor full(const char* operation, const Shape& shape, const Scalar& value, Kind kind,
               const TensorOptions& options) {
  const DType dtype = checked_dtype(operation, options.dtype, kind);
  checked_count(operation, shape);
  check_holds(operation, dtype, value);
  return fusion::converted(value, shape, dtype, options.device.value_or(Device::cpu()));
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
  return (kind == Float ? float_range : integer_range)(start, stop, step, checked_dtype("arange", options.dtype, kind));
}

}  // namespace kiln::detail
